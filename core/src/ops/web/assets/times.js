// Formats each `<time data-millis>` in the reader's time zone.

const UNIT_SECONDS = [["day", 86_400], ["hour", 3600], ["minute", 60], ["second", 1]];
const relativeFormat = new Intl.RelativeTimeFormat("en");

export const absoluteFormat = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});

function formatTime(element, date) {
  if (isNaN(date)) return "never";
  if (element.matches(".absolute")) return absoluteFormat.format(date);
  const seconds = (date - Date.now()) / 1000;
  const [unit, size] = UNIT_SECONDS.find(([, size]) => Math.abs(seconds) >= 2 * size) ?? ["second", 1];
  const count = Math.round(seconds / size);
  if (element.matches(".elapsed")) {
    return Math.max(0, -count).toLocaleString("en", { style: "unit", unit, unitDisplay: "long" });
  }
  return Math.abs(seconds) < 2 ? "now" : relativeFormat.format(count, unit);
}

export function updateTimes(root) {
  for (const element of root.querySelectorAll("time[data-millis]")) {
    const date = new Date(Number(element.dataset.millis));
    const text = formatTime(element, date);
    if (element.textContent !== text) element.textContent = text;
    element.title ||= date.toString();
  }
}
