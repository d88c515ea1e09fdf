// Shows the values of the mark nearest to the pointer, or of the one reached with the arrow keys.
// They come from attributes, and are only ever written as text.
"use strict";

const tip = document.body.appendChild(document.createElement("div"));
tip.className = "tip";
tip.setAttribute("role", "status");
tip.hidden = true;
let chosen = null;

function centre(mark) {
  const box = mark.getBoundingClientRect();
  return { x: box.left + box.width / 2, y: box.top + box.height / 2 };
}

function choose(mark) {
  chosen?.classList.remove("chosen");
  chosen = mark;
  tip.hidden = !mark;
  if (!mark) return;
  mark.classList.add("chosen");
  tip.textContent = `${mark.parentNode.dataset.name}\n${mark.dataset.tip}`;
  const { x, y } = centre(mark);
  const furthest = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const above = y - tip.offsetHeight - 12;
  tip.style.left = `${Math.max(8, Math.min(x - tip.offsetWidth / 2, furthest))}px`;
  tip.style.top = `${above < 0 ? y + 12 : above}px`;
}

for (const plot of document.querySelectorAll(".plot")) {
  const marks = [...plot.querySelectorAll("[data-tip]")];
  const chooseNearest = (event) => {
    const distances = marks.map(centre).map(({ x, y }) => Math.hypot(x - event.clientX, y - event.clientY));
    choose(marks[distances.lastIndexOf(Math.min(...distances))]);
  };
  plot.addEventListener("pointermove", chooseNearest);
  plot.addEventListener("click", chooseNearest);
  plot.addEventListener("pointerleave", () => choose(null));
  plot.addEventListener("blur", () => marks.includes(chosen) && choose(null));
  plot.addEventListener("keydown", (event) => {
    if (event.key === "Escape") choose(null);
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(marks.at((marks.indexOf(chosen) + step) % marks.length));
  });
}
addEventListener("scroll", () => choose(null));
