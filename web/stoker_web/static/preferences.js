// Kept in cookies, so that the server draws the next page right from the start.
function remember(name, value) {
  document.cookie = `stoker-${name}=${encodeURIComponent(value)}; path=/; max-age=31536000; samesite=lax`;
}

function switchTheme() {
  const dark = !Quasar.Dark.isActive;
  setDark(dark);
  remember("theme", dark ? "dark" : "light");
}

// What is typed into the form for a new job, for as long as the tab lasts.
function keptFields(form) {
  return JSON.parse(sessionStorage.getItem(`form-${form}`) ?? "{}");
}

function keepField(form, name, value) {
  sessionStorage.setItem(`form-${form}`, JSON.stringify({ ...keptFields(form), [name]: value }));
}

// A tab that nobody sees asks the cluster for nothing.
function reportHiding() {
  const report = () => emitEvent("hidden", document.hidden);
  document.addEventListener("visibilitychange", report);
  if (document.hidden) report();
}

remember("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);
