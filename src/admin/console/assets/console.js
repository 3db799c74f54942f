// Every page works without this script. It keeps pages fresh and spares some reloads.
"use strict";

const CALM_MS = 3000;
const BUSY_MS = 500;
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Before the first paint, so that the page does not flash.
root.dataset.theme = localStorage.getItem("remora-theme") ?? "";

function switchTheme() {
  const systems = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || systems) === "dark" ? "light" : "dark";
  root.dataset.theme = next === systems ? "" : next;
  localStorage.setItem("remora-theme", root.dataset.theme);
}

function localTime(text, isCoarse) {
  const [time, now] = [new Date(text), new Date()];
  const options = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (time.toDateString() !== now.toDateString()) {
    Object.assign(options, { month: "short", day: "numeric" });
    if (time.getFullYear() !== now.getFullYear()) options.year = "numeric";
  } else if (!isCoarse) {
    options.second = "2-digit";
  }
  return time.toLocaleString([], options);
}

// Readies what the gateway has sent.
function prepare(within) {
  for (const time of all("time", within)) {
    time.textContent = localTime(time.dateTime, time.closest(".chart"));
    time.title = time.dateTime;
  }
  for (const title of all("title[data-time]", within)) {
    title.parentElement.ariaLabel = `${localTime(title.dataset.time, true)}\n${title.textContent}`;
    title.remove();
  }
  makeSingleStops(within);
}

// `data-when="kind=a|b source=c"` shows a field only with those choices.
function showFields() {
  for (const field of all("[data-when]")) {
    const controls = field.closest("form").elements;
    field.hidden = !field.dataset.when.split(" ").every((condition) => {
      const [name, allowed] = condition.split("=");
      return allowed.split("|").includes(controls[name].value);
    });
    for (const control of all("input, select, textarea", field)) control.disabled = field.hidden;
  }
}

// A new user's form starts by allowing `*`, which would make the role that is chosen pointless.
function dropDefaultAllow(form) {
  const { name, allow } = form.elements;
  if (!name.readOnly && allow.value === "*" && allow.defaultValue === "*") allow.value = "";
}

// Each region's last HTML, so that one that has not changed is left alone.
const served = new Map();
// Counts submissions, so that a refresh that began before one cannot undo it.
let edition = 0;

function swap(regions, page) {
  const focused = document.activeElement.id;
  for (const region of regions) {
    const fresh = page.getElementById(region.id);
    if (!fresh || served.get(region.id) === fresh.innerHTML) continue;
    served.set(region.id, fresh.innerHTML);
    prepare(fresh);
    const { scrollLeft, scrollTop } = region.querySelector(".scroll") ?? {};
    region.replaceChildren(...fresh.childNodes);
    region.querySelector(".scroll")?.scrollTo(scrollLeft, scrollTop);
  }
  if (document.activeElement === document.body) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

function isBeingRead(region) {
  const selection = getSelection();
  const focused = document.activeElement;
  return (
    region.matches(":active") ||
    region.querySelector("details[open], .chart svg:hover") ||
    region.querySelector(".tail")?.scrollTop < 0 ||
    (region.contains(focused) && !focused.id && focused.matches(":focus-visible")) ||
    (!selection.isCollapsed && region.contains(selection.anchorNode))
  );
}

// A form may replace the session, as a new password does. Until its answer brings the new cookie,
// a refresh is sent to the sign-in page.
let isSubmitting = false;
addEventListener("pageshow", () => (isSubmitting = false));

async function load(address, options) {
  const offline = document.getElementById("offline");
  try {
    const response = await fetch(address, options);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // A proxy may answer in the gateway's stead.
    offline.hidden = page.getElementById("main") !== null;
    const isSignedOut = response.redirected && page.body.matches(".bare");
    if (isSignedOut && !isSubmitting) location.assign(response.url);
    return offline.hidden ? page : null;
  } catch {
    offline.hidden = false;
    return null;
  }
}

async function refresh() {
  const regions = all("[data-live]");
  if (regions.length && !document.hidden) {
    const began = edition;
    const address = regions[0].dataset.live || location.href;
    const page = await load(address, { signal: AbortSignal.timeout(20_000) });
    if (page && began === edition) swap(regions.filter((region) => !isBeingRead(region)), page);
  }
  schedule();
}

let timer;
function schedule() {
  clearTimeout(timer);
  timer = setTimeout(refresh, document.querySelector("[data-busy]") ? BUSY_MS : CALM_MS);
}

async function submitInPlace(form, submitter) {
  const body = new URLSearchParams(new FormData(form, submitter));
  form.ariaBusy = "true";
  const page = await load(form.action, { method: "POST", body });
  form.ariaBusy = null;
  edition += 1;
  if (page) show(page);
}

// Sorting or paging a table, or choosing a tab, keeps the place on the page.
async function followInPlace(link) {
  const pagedCard = link.closest(".pager")?.closest(".card");
  const began = (edition += 1);
  const page = await load(link.href);
  if (!page || began !== edition) return;
  edition += 1;
  history.replaceState(null, "", link.href);
  show(page);
  pagedCard?.querySelector(".scroll")?.scrollTo({ top: 0 });
  if (pagedCard?.getBoundingClientRect().top < 0) pagedCard.scrollIntoView();
}

function show(page) {
  const regions = all("[data-live], [data-swap]");
  if (regions.some((region) => page.getElementById(region.id))) swap(regions, page);
  else document.querySelector("main").replaceWith(page.querySelector("main"));
  document.querySelector("[role=alert], #result")?.scrollIntoView({ block: "nearest" });
  schedule();
}

function copy(button) {
  const text = button.parentElement.querySelector("pre, code");
  getSelection().selectAllChildren(text);
  // Over plain HTTP there is no `navigator.clipboard`, and this works anywhere.
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  const { confirm: question, inPlace } = form.dataset;
  if (form.ariaBusy || (question && !confirm(question))) return event.preventDefault();
  isSubmitting = inPlace === undefined;
  if (isSubmitting) return;
  event.preventDefault();
  submitInPlace(form, event.submitter);
});

document.addEventListener("click", (event) => {
  const { target } = event;
  const link = target.closest(":is([data-live], [data-swap]) a[data-in-place]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    followInPlace(link);
  }
  if (target.matches("[data-copy]")) copy(target);
  if (target.matches("[data-theme-switch]")) switchTheme();
});

// Arrow keys change a list at each step, which must not leave the page.
let isTyping = false;
document.addEventListener("keydown", () => (isTyping = true));
document.addEventListener("pointerdown", () => (isTyping = false));

document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select") && !isTyping) target.form.requestSubmit();
  if (target.matches("[name=roles]:checked")) dropDefaultAllow(target.form);
  showFields();
});

document.addEventListener("DOMContentLoaded", () => {
  for (const region of all("[data-live], [data-swap]")) served.set(region.id, region.innerHTML);
  prepare(document);
  showFields();
  schedule();
});
