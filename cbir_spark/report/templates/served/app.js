// Showing the view that the address names.
const app = document.querySelector(".app"), locked = app.querySelector(".locked");
const views = [new Explore(app.querySelector(".explore")), new Reviewing(app.querySelector(".reviewing"))];
let current;

function route(isLocked = false) {
  const { token, view } = address.values, name = Object.hasOwn(REVIEWS, view) ? view : "explore";
  if (token) {
    client.token = token;
    address.note({ token: null }); // So that a view's link can be passed on without it.
  }
  current = isLocked || !client.token ? null : views[+(name !== "explore")];
  locked.hidden = !!current;
  for (const one of views) {
    one.root.hidden = one !== current;
    if (one !== current) one.leave();
  }
  for (const link of app.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.view === name ? "page" : null;
  document.title = `${app.querySelector("nav [aria-current]").textContent} · cbir-spark`;
  current?.show();
}

history.scrollRestoration = "manual";
address.onChange = () => route();
client.onLocked = () => route(true);
addEventListener("popstate", () => route());
locked.addEventListener("submit", (event) => {
  event.preventDefault();
  client.token = locked.querySelector("input").value.trim().split("#token=").at(-1).replace(/[^!-~]/g, "");
  locked.reset();
  route();
});
setInterval(async () => {
  if (current && !document.hidden) client.json("/page/version").then(({ version }) => current?.onVersion(version), () => {});
}, 3 * LOOK_EVERY_MS);
route();
