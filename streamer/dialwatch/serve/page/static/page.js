// Every page works without this script. It adds the keys, and keeps the parts marked data-live up to date.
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

window.addEventListener("beforeunload", (event) => {
  if (!isPosting && document.querySelector("textarea")?.value.trim()) event.preventDefault();  // a note would be lost
});

window.addEventListener("pageshow", () => {
  isPosting = false;
  document.body.classList.remove("posting");
});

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
    if (!next || next.isEqualNode(part) || isBeingCopied) continue;
    const focused = part.contains(document.activeElement) ? document.activeElement.getAttribute("href") : null;
    const focusedId = part.contains(document.activeElement) ? document.activeElement.id : "";
    const ticks = [...part.querySelectorAll("input[type=checkbox]")].map((box) => [box.id, box.checked]);
    const scrolled = [...part.querySelectorAll(".tall, .names")].map((list) => [list.id, list.scrollTop]);
    // The element itself stays, so that a screen reader announces the change.
    for (const { name, value } of next.attributes) part.setAttribute(name, value);
    part.replaceChildren(...next.childNodes);
    if (focused) part.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
    if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
    for (const [id, checked] of ticks) keepTick(id, checked);
    for (const [id, top] of scrolled) document.getElementById(id)?.scrollTo({ top });
  }
}

function warnOfOthersActions() {
  const decide = document.getElementById("decide");
  if (decide && !isPosting) {
    document.getElementById("changed").hidden = decide.dataset.step === document.getElementById("head").dataset.step;
  }
}

async function refresh() {
  const { refresh: address } = document.body.dataset;
  let isInTouch = false;
  try {
    const answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (answer.redirected || answer.status === 404) return location.assign(answer.url);  // signed out, or erased
    if (answer.ok) {
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
      if (address !== "/health") {
        document.title = fresh.title;
        document.body.dataset.every = fresh.body.dataset.every;
      }
      replaceLiveParts(fresh);
      warnOfOthersActions();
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
