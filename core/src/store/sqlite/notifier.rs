//! Notifications between the processes that have one database file open.
//!
//! Each process that subscribes binds a Unix datagram socket in a directory beside the file, and a
//! thread blocks on it. Where that fails, as on Windows or with a path of more than about 85 bytes,
//! the writer thread polls `data_version` instead.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread;

use tokio::sync::watch;

use self::platform::{UnixDatagram, copy_permissions};
use super::setup::append_suffix;
use crate::lock::lock;
use crate::store::{
    Access, Notification, NotificationQueue, Subscribers, decode_message, encode_messages,
};

/// The extension of an empty file that tells a socket's process that a datagram was dropped.
const OVERFLOW_EXTENSION: &str = "lost";
/// A process that closes removes the directory if it is empty, perhaps while another is binding.
const MAX_BIND_ATTEMPTS: u32 = 3;

pub struct FileNotifier {
    database_path: PathBuf,
    directory: PathBuf,
    access: Access,
    /// Set by the first subscription, to `None` if this process has to poll.
    socket: OnceLock<Option<BoundSocket>>,
    /// False while this process has a socket and the directory had no other when it was last
    /// listed. A process that binds one later sends an empty datagram.
    may_have_peers: Mutex<bool>,
    subscribers: Subscribers,
    changes: watch::Sender<()>,
}

struct BoundSocket {
    socket: Arc<UnixDatagram>,
    path: PathBuf,
}

impl FileNotifier {
    pub fn new(database_path: &Path, access: Access) -> Arc<Self> {
        Arc::new(Self {
            database_path: database_path.into(),
            directory: append_suffix(database_path, "-sockets"),
            access,
            socket: OnceLock::new(),
            may_have_peers: true.into(),
            subscribers: Subscribers::default(),
            changes: watch::Sender::new(()),
        })
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn subscribe(self: &Arc<Self>) -> Arc<NotificationQueue> {
        self.socket.get_or_init(|| {
            // A reader leaves no file of its own beside the database.
            (self.access != Access::ReadOnly).then_some(())?;
            let socket = (0..MAX_BIND_ATTEMPTS).find_map(|_| self.start_receiver().ok());
            if socket.is_none() {
                tracing::debug!("cannot bind a socket beside the database; polling it instead");
                drop(fs::remove_dir(&self.directory));
            }
            socket
        });
        self.send_to_peers(&[Vec::new()]);
        self.subscribers.subscribe()
    }

    pub fn publish(&self, notifications: &[Notification]) {
        if *lock(&self.may_have_peers) {
            self.send_to_peers(&Vec::from_iter(encode_messages(notifications)));
        }
    }

    /// Whether [`report_remote_write`](Self::report_remote_write) would reach anybody.
    pub fn needs_polling(&self) -> bool {
        !self.changes.is_closed() || self.has_no_socket()
    }

    /// Reports that `data_version` has changed.
    pub fn report_remote_write(&self) {
        self.changes.send_replace(());
        if self.has_no_socket() {
            self.subscribers.deliver(&[Notification::Unspecified]);
        }
    }

    fn has_no_socket(&self) -> bool {
        matches!(self.socket.get(), Some(None))
    }

    fn start_receiver(self: &Arc<Self>) -> io::Result<BoundSocket> {
        if fs::create_dir(&self.directory).is_ok() {
            copy_permissions(&self.database_path, &self.directory)?;
        }
        let name = getrandom::u32().map_err(|_| ErrorKind::Unsupported)?;
        let path = self.directory.join(format!("{name:08x}"));
        // A socket's file exists just before it accepts datagrams, and would be deleted as stale.
        let temporary_path = path.with_extension("new");
        let mut bound = BoundSocket {
            socket: UnixDatagram::bind(&temporary_path)?.into(),
            path: temporary_path,
        };
        copy_permissions(&self.database_path, &bound.path)?;
        fs::rename(&bound.path, &path)?;
        bound.path.clone_from(&path);
        let (notifier, socket) = (Arc::downgrade(self), bound.socket.clone());
        thread::Builder::new()
            .name("staterail-notify".into())
            .spawn(move || run_receive_loop(&notifier, &socket, &path))?;
        Ok(bound)
    }

    /// Peers may have missed the writes from before this process knew of them.
    fn handle_new_peer(&self) {
        if !std::mem::replace(&mut *lock(&self.may_have_peers), true) {
            self.publish(&[Notification::Unspecified]);
        }
    }

    fn send_to_peers(&self, messages: &[Vec<u8>]) {
        let own_path = self.socket.get().and_then(Option::as_ref);
        let own_path = own_path.map(|socket| &socket.path);
        // Held throughout, so that a peer that appears after the listing sets the flag after this.
        let mut may_have_peers = lock(&self.may_have_peers);
        let Ok(entries) = fs::read_dir(&self.directory) else {
            return;
        };
        *may_have_peers = own_path.is_none();
        for path in entries.flatten().map(|entry| entry.path()) {
            if path.extension().is_none() && Some(&path) != own_path {
                *may_have_peers = true;
                send_messages(&path, messages);
            }
        }
    }
}

/// Never blocks, even if the socket's process is stopped.
fn send_messages(path: &Path, messages: &[Vec<u8>]) {
    let result = messages.iter().try_for_each(|it| send_datagram(path, it));
    match result.map_err(|error| error.kind()) {
        Ok(()) | Err(ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
        // Its process has exited.
        Err(ErrorKind::ConnectionRefused) => remove_socket_files(path),
        Err(_) => {
            drop(fs::File::create_new(
                path.with_extension(OVERFLOW_EXTENSION),
            ));
            // The receiver looks for that file after each datagram, and may have read them all by now.
            drop(send_datagram(path, &[]));
        }
    }
}

/// Unread datagrams count against their sender's buffer, so a shared sender would let one stopped
/// process block the notifications of all.
fn send_datagram(path: &Path, message: &[u8]) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to(message, path).map(drop)
}

fn remove_socket_files(path: &Path) {
    drop(fs::remove_file(path.with_extension(OVERFLOW_EXTENSION)));
    drop(fs::remove_file(path));
}

fn run_receive_loop(notifier: &Weak<FileNotifier>, socket: &UnixDatagram, path: &Path) {
    let (overflow_path, mut buffer) = (path.with_extension(OVERFLOW_EXTENSION), [0; 4096]);
    loop {
        let length = match socket.recv(&mut buffer) {
            Ok(length) => length,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(_) => return,
        };
        let Some(notifier) = notifier.upgrade() else {
            return;
        };
        match &buffer[..length] {
            [] => notifier.handle_new_peer(),
            message => notifier.subscribers.deliver(&decode_message(message)),
        }
        if fs::remove_file(&overflow_path).is_ok() {
            notifier.subscribers.deliver(&[Notification::Unspecified]);
            notifier.handle_new_peer();
        }
    }
}

impl Drop for BoundSocket {
    fn drop(&mut self) {
        // Either ends the receiver's wait. The first needs the file, and the second needs Linux.
        drop(send_datagram(&self.path, &[]));
        drop(self.socket.shutdown(Shutdown::Both));
        remove_socket_files(&self.path);
        drop(self.path.parent().map(fs::remove_dir));
    }
}

#[cfg(unix)]
mod platform {
    use std::fs::{self, Permissions};
    use std::io;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    pub use std::os::unix::net::UnixDatagram;
    use std::path::Path;

    /// Gives `target` to the users of the file `source`, as SQLite does with its WAL.
    pub fn copy_permissions(source: &Path, target: &Path) -> io::Result<()> {
        let metadata = fs::metadata(source)?;
        // Only root can change the owner.
        drop(chown(target, Some(metadata.uid()), Some(metadata.gid())));
        let search_bits = (metadata.mode() & 0o444) >> 2;
        let mode = metadata.mode() & 0o666 | search_bits;
        fs::set_permissions(target, Permissions::from_mode(mode))
    }
}

#[cfg(not(unix))]
mod platform {
    use std::io::{self, ErrorKind};
    use std::net::Shutdown;
    use std::path::Path;

    /// Cannot be constructed.
    pub enum UnixDatagram {}

    impl UnixDatagram {
        pub fn bind(_: &Path) -> io::Result<Self> {
            Self::unbound()
        }

        pub fn unbound() -> io::Result<Self> {
            Err(ErrorKind::Unsupported.into())
        }

        pub fn set_nonblocking(&self, _: bool) -> io::Result<()> {
            match *self {}
        }

        pub fn send_to(&self, _: &[u8], _: &Path) -> io::Result<usize> {
            match *self {}
        }

        pub fn recv(&self, _: &mut [u8]) -> io::Result<usize> {
            match *self {}
        }

        pub fn shutdown(&self, _: Shutdown) -> io::Result<()> {
            match *self {}
        }
    }

    pub fn copy_permissions(_: &Path, _: &Path) -> io::Result<()> {
        Ok(())
    }
}
