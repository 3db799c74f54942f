// Exploring a chart or the access grid: values at the pointer or the focus, and arrow keys.
"use strict";

const HAS_TIP = ".chart svg a, .cell, .tally";
const STOPS = "a[href], button";

// The markup has a `title`, for a browser without scripts. It would show late, and on top of ours.
function tipOf(element) {
  if (element.title) {
    element.ariaDescription = element.title;
    element.removeAttribute("title");
  }
  return [element.ariaLabel, element.ariaDescription].filter(Boolean).join("\n");
}

function showTip(target) {
  const tip = document.getElementById("tip");
  const element = target?.closest?.(HAS_TIP);
  if (!tip) return;
  tip.hidden = !element;
  if (!element) return;
  tip.textContent = tipOf(element);
  const box = element.getBoundingClientRect();
  const fitsRight = box.right + 8 + tip.offsetWidth < document.documentElement.clientWidth;
  tip.style.left = `${fitsRight ? box.right + 8 : Math.max(4, box.left - 8 - tip.offsetWidth)}px`;
  tip.style.top = `${Math.max(4, Math.min(box.top, innerHeight - tip.offsetHeight - 4))}px`;
}

// Each chart and the grid is one stop for Tab, and not hundreds.
function makeSingleStops(within) {
  for (const area of within.querySelectorAll("[data-arrows]")) {
    area.querySelectorAll(STOPS).forEach((stop, index) => (stop.tabIndex = index ? -1 : 0));
  }
}

function neighbour(area, from, key) {
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[key];
  const row = from.closest("tr");
  if (key === "ArrowUp" || key === "ArrowDown") {
    const cells = row && area.rows[row.rowIndex + step]?.cells;
    const cell = cells?.[from.closest("td, th").cellIndex];
    return cell?.querySelector(STOPS) ?? cells?.[0].parentElement.querySelector(STOPS);
  }
  const stops = [...(row ?? area).querySelectorAll(STOPS)];
  if (key === "Home") return stops[0];
  if (key === "End") return stops.at(-1);
  return step && stops[stops.indexOf(from) + step];
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") showTip(null);
  const area = event.target.closest("[data-arrows]");
  if (!area || event.altKey || event.ctrlKey || event.metaKey) return;
  const next = neighbour(area, event.target, event.key);
  if (!next) return;
  event.preventDefault();
  next.focus();
});

document.addEventListener("focusin", ({ target }) => {
  const area = target.closest("[data-arrows]");
  if (area) {
    for (const stop of area.querySelectorAll("[tabindex='0']")) stop.tabIndex = -1;
    target.tabIndex = 0;
  }
  showTip(target);
});

document.addEventListener("pointerover", ({ target }) => showTip(target));
document.addEventListener(
  "scroll",
  () => showTip(document.querySelector(":focus-visible")),
  { capture: true, passive: true },
);

// A finger cannot hover, so its first tap on a chart shows the values, and the second follows the link.
let lastTapped;
document.addEventListener("click", (event) => {
  const step = event.target.closest(".chart svg a");
  if (step && event.pointerType === "touch" && step !== lastTapped) event.preventDefault();
  lastTapped = step;
});
