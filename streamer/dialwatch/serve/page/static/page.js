// Every page works without this script. It adds the keys, keeps drafts, and updates the parts marked data-live.
"use strict";

const PATIENCE_MS = 10000;

// Keys

function isTyping(element) {
  return element.matches("input:not([type=checkbox]), textarea, select");
}

function moveInQueue(step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const place = rows.indexOf(document.activeElement) + step;
  rows[Math.max(0, Math.min(place, rows.length - 1))].focus();
}

document.addEventListener("keydown", (event) => {
  if (isTyping(event.target)) {
    if (event.key === "Escape") event.target.blur();
    const isSend = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (isSend && event.target.matches("textarea")) document.getElementById("add-note").click();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const step = { j: 1, k: -1 }[event.key];
  const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (step && document.querySelector("[data-row]")) {
    moveInQueue(step);
  } else if (target && !event.repeat) {  // a key that is held down must not decide case after case
    event.preventDefault();
    if (isTyping(target)) target.focus();
    else target.click();
  }
});

document.addEventListener("click", (event) => {
  const opener = event.target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
});

document.addEventListener("change", (event) => {
  if (event.target.matches("[data-submits]")) event.target.form.requestSubmit();
});

// While a decision is on its way, a second key or click does nothing. To leave the page then would hide its outcome.

let isPosting = false;

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (isPosting) event.preventDefault();
  isPosting = true;
  document.body.classList.add("posting");
});

document.addEventListener("click", (event) => {
  if (isPosting && event.target.closest("a")) event.preventDefault();
});

window.addEventListener("pageshow", () => {
  isPosting = false;
  document.body.classList.remove("posting");
});

// What has been typed and chosen on a case outlasts paging, a note and a new sign-in. This tab keeps it meanwhile.

const decide = document.querySelector("#decide:has([name=once])");
let willReturn = false;
let isSigningOut = false;

function isOnThisCase(address) {
  return Boolean(decide) && new URL(address).pathname.startsWith(new URL(decide.action).pathname);
}

function keepDraft() {
  if (isSigningOut) return sessionStorage.clear();
  if (!decide || !(willReturn || decide.elements.text.value.trim())) return;
  const draft = {
    text: decide.elements.text.value,
    terms: [...decide.querySelectorAll("select")].map((select) => [select.name, select.value]),
    ticks: new FormData(decide).getAll("left-out"),
    once: decide.elements.once.value,
  };
  sessionStorage.setItem(decide.dataset.draft, JSON.stringify(draft));
}

// The history shows what has come of that form: a note takes its text, and a decision all of it.
function takeUpDraft() {
  const draft = decide && JSON.parse(sessionStorage.getItem(decide.dataset.draft));
  if (!draft) return;
  sessionStorage.removeItem(decide.dataset.draft);
  const verbs = [...document.querySelectorAll(`[data-action^="${draft.once}"]`)].map((entry) => entry.dataset.verb);
  if (verbs.some((verb) => verb !== "note")) return;
  if (!verbs.length) decide.elements.text.value = draft.text;
  for (const key of draft.ticks) keepTick(`out-${key}`, true);
  for (const [name, value] of draft.terms) {
    const select = decide.elements[name];
    if (![...(select?.options ?? [])].some((option) => option.value === value)) continue;
    select.value = value;
    if (select.dataset.usual && select.dataset.usual !== value) select.closest("details").open = true;
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link && !isPosting) willReturn = isOnThisCase(link.href);
});

document.addEventListener("submit", (event) => {
  willReturn = isOnThisCase(event.target.action);
  isSigningOut = event.target.matches('[action="/sign-out"]');
});

window.addEventListener("beforeunload", (event) => {
  if (!willReturn && decide?.elements.text.value.trim()) event.preventDefault();  // a note would be left behind
});

window.addEventListener("pagehide", keepDraft);
takeUpDraft();

// Keeping up to date

// A line that was left out stays so, even if costlier ones have pushed it off the page.
function keepTick(id, checked) {
  const box = document.getElementById(id);
  document.getElementById(`kept-${id}`)?.remove();
  if (box) {
    box.checked = checked;
  } else if (checked) {
    const kept = { type: "hidden", id: `kept-${id}`, name: "left-out", value: id.replace("out-", "") };
    document.getElementById("decide").append(Object.assign(document.createElement("input"), kept));
  }
}

function replaceLiveParts(fresh) {
  const selection = document.getSelection();
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    const isBeingCopied = !selection.isCollapsed && part.contains(selection.anchorNode);
    const isBeingTyped = part.contains(document.activeElement) && isTyping(document.activeElement);
    if (!next || next.isEqualNode(part) || isBeingCopied || isBeingTyped) continue;
    const focused = part.contains(document.activeElement) ? document.activeElement.getAttribute("href") : null;
    const focusedId = part.contains(document.activeElement) ? document.activeElement.id : "";
    const ticks = [...part.querySelectorAll("input[type=checkbox]")].map((box) => [box.id, box.checked]);
    const dates = [...part.querySelectorAll("input[type=date]")].map((field) => [field.id, field.value]);
    const scrolled = [...part.querySelectorAll(".tall, .names")].map((list) => [list.id, list.scrollTop]);
    // The element itself stays, so that a screen reader announces the change.
    for (const { name, value } of next.attributes) part.setAttribute(name, value);
    part.replaceChildren(...next.childNodes);
    if (focused) part.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
    if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
    for (const [id, checked] of ticks) keepTick(id, checked);
    for (const [id, value] of dates) Object.assign(document.getElementById(id) ?? {}, { value });
    for (const [id, top] of scrolled) document.getElementById(id)?.scrollTo({ top });
  }
}

async function refresh() {
  const { refresh: address } = document.body.dataset;
  let isInTouch = false;
  try {
    const answer = await fetch(address, { redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) });
    if (answer.type === "opaqueredirect" || [401, 403, 404].includes(answer.status)) {  // signed out, or erased
      willReturn = true;
      return location.assign(location.pathname + location.search);
    }
    if (answer.ok) {
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
      if (address !== "/health") {
        document.title = fresh.title;
        Object.assign(document.body.dataset, fresh.body.dataset);
      }
      // A sign-in in another tab gives the session a new token.
      for (const field of document.getElementsByName("token")) field.value = fresh.body.dataset.token;
      replaceLiveParts(fresh);
      isInTouch = true;
    }
  } catch {
    // The banner below says so.
  }
  document.getElementById("lost").hidden = isInTouch;
  document.body.classList.toggle("lost", !isInTouch);
}

// A tab that nobody looks at asks seldom, and at once when it is looked at again.
async function keepUpToDate() {
  for (;;) {
    const seconds = document.hidden ? 60 : Number(document.body.dataset.every);
    await new Promise((resolve) => {
      setTimeout(resolve, 1000 * seconds);
      document.onvisibilitychange = resolve;
    });
    if (!isPosting) await refresh();
  }
}

if (document.body.dataset.refresh) keepUpToDate();
