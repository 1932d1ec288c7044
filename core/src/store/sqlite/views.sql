CREATE VIEW tallies (class, runs) AS
SELECT id, resting FROM classes
UNION ALL
SELECT class, 1 FROM runs INDEXED BY runs_owned WHERE owner IS NOT NULL;

CREATE VIEW feed_end AS SELECT coalesce((SELECT max(entry) FROM history), 0) + 1 AS stamp;

-- The condition excludes placeholders, and the entries that await garbage collection.
CREATE VIEW feed AS
SELECT entry AS stamp, run, seq, bytes FROM history
WHERE (SELECT seq >= first_seq FROM runs WHERE number = run);
