// A static gallery, whose cards enlarge.
for (const root of document.querySelectorAll(".cbir .gallery:not(.live)")) {
  const previews = JSON.parse(root.querySelector("script").textContent);
  const figures = [...root.querySelectorAll("figure[data-picture]")];
  const viewer = new Viewer(root.querySelector(".viewer"), {
    enlarge: ([picture]) => ({ previews: [previews[picture.hash]] }),
    browse(by) {
      const next = figures[figures.indexOf(viewer.shown[0].figure) + by];
      if (next) viewer.open([next]);
    },
  });
  for (const figure of figures) figure.querySelector("button").onclick = () => viewer.open([figure]);
  viewer.dialog.addEventListener("keydown", (event) => event.stopPropagation()); // A notebook has keys of its own.
  root.classList.add("live");
}
