// Keeps the open page up to date, and submits its forms. The server renders all the markup.
//
//   data-poll[=URL]  This element is refreshed from URL, by default the page's own.
//   data-keep        A refresh of an ancestor leaves this element's content alone.
//   data-instant     This form's fields are the page's query, which changes as they do.

const PAGE_POLL_MS = 600;
const PART_POLL_MS = 1200;
const INPUT_DELAY_MS = 120;
const STALE_AFTER_MS = 4000; // Without a response to the page's own poll.
const REQUEST_TIMEOUT_MS = 60000;
const TOAST_MS = 6000;
const SLIDER_DIGITS = 4;

const page = document.getElementById("page");
const narrowScreen = matchMedia("(max-width: 600px)");
const editedFields = new WeakSet();
const polls = new WeakMap(); // For each polled element: {url, etag, controller, nextTime}.
let updatedAt = new Date();
let toastTimer, inputTimer;

const getIdentity = (element) => element.getAttribute("id") ?? element.getAttribute("name");
const getKey = (element) => `${element.nodeName} ${getIdentity(element)}`;

// Makes the children of `target` equal to those of `source`, and reuses elements, so that typed text survives. One with
// an id or a name matches only its like, and is not moved unless the order changes, since a move drops the focus.
function patchChildren(target, source) {
  const unmatched = Map.groupBy([...target.children].reverse(), getKey);
  let cursor = target.firstChild;
  const removeUntil = (end) => {
    while (cursor !== end) {
      const next = cursor.nextSibling;
      cursor.remove();
      cursor = next;
    }
  };
  for (const node of [...source.childNodes]) {
    const isElement = node instanceof Element;
    const existing = isElement ? unmatched.get(getKey(node))?.pop() : cursor instanceof Text ? cursor : undefined;
    if (existing) patchNode(existing, node);
    if (isElement && getIdentity(node) && existing?.parentNode === target) removeUntil(existing);
    if (existing === cursor) cursor = cursor.nextSibling;
    else target.insertBefore(existing ?? node, cursor);
  }
  removeUntil(null);
}

function patchNode(target, source) {
  if (target.isEqualNode(source) || editedFields.has(target)) return;
  if (target instanceof Text) {
    target.nodeValue = source.nodeValue;
  } else if (target.hasAttribute("data-keep")) {
    if (source.dataset.poll) target.dataset.poll = source.dataset.poll;
  } else {
    for (const name of target.getAttributeNames()) {
      if (!source.hasAttribute(name) && name !== "open") target.removeAttribute(name);
    }
    for (const { name, value } of source.attributes) {
      if (target.getAttribute(name) !== value) target.setAttribute(name, value);
    }
    patchChildren(target, source);
  }
}

function localizeTimes(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = new Date(time.dateTime).toLocaleString();
}

function showStaleness(cause) {
  const banner = document.getElementById("stale");
  const text = cause ? `This page is out of date: it was last updated at ${updatedAt.toLocaleTimeString()}. ${cause}` : "";
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !cause;
  document.getElementById("live").hidden = Boolean(cause);
}

function showToast(text, isWarning) {
  const toast = Object.assign(document.getElementById("toast"), { textContent: text, hidden: false });
  toast.classList.toggle("warning", isWarning);
  clearTimeout(toastTimer);
  if (!isWarning) toastTimer = setTimeout(() => (toast.hidden = true), TOAST_MS);
}

function getPollUrl(element) {
  const url = new URL(element.dataset.poll || location.href, location.href);
  if (narrowScreen.matches) url.searchParams.set("narrow", "1");
  return url.href;
}

// With `mustRefresh`, the server does not answer from its cache, and an earlier request is abandoned.
async function refreshElement(element, mustRefresh = false) {
  const [url, previous] = [getPollUrl(element), polls.get(element)];
  previous?.controller.abort();
  const poll = { url, etag: previous?.url === url && previous.etag, controller: new AbortController(), nextTime: Infinity };
  polls.set(element, poll);
  const headers = { ...(!mustRefresh && { "loglip-poll": "1" }), ...(poll.etag && { "if-none-match": poll.etag }) };
  const signal = AbortSignal.any([poll.controller.signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]);
  const staleTimer = element === page && setTimeout(showStaleness, STALE_AFTER_MS, "The server is slow to respond.");
  let cause = "";
  try {
    const response = await fetch(url, { headers, signal });
    const content = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.redirected) {
      cause = "You are signed out. Reload the page to sign in.";
    } else if (response.ok) {
      localizeTimes(content);
      patchChildren(element, content.getElementById("page") ?? content.body);
      document.title = content.title || document.title;
      poll.etag = response.headers.get("etag");
      positionSliders();
    } else if (response.status !== 304) {
      cause = content.getElementById("error-message")?.textContent ?? `The server responded with status ${response.status}.`;
    }
  } catch {
    if (poll.controller.signal.aborted) return;
    cause = "The server cannot be reached. This page keeps trying.";
  } finally {
    clearTimeout(staleTimer);
    poll.nextTime = performance.now() + (element === page ? PAGE_POLL_MS : PART_POLL_MS);
  }
  if (element === page) {
    if (!cause) updatedAt = new Date();
    showStaleness(cause);
  } else if (cause) {
    element.dataset.error = `This part is out of date. ${cause}`;
  } else {
    delete element.dataset.error;
  }
}

function refreshDueElements() {
  if (document.hidden) return;
  for (const element of document.querySelectorAll("[data-poll]")) {
    const poll = polls.get(element);
    if (!poll || poll.url !== getPollUrl(element) || poll.nextTime <= performance.now()) refreshElement(element);
  }
}

async function submitForm(form, submitter) {
  const errorElement = form.querySelector(".error");
  const body = new URLSearchParams(new FormData(form, submitter));
  let outcome;
  form.inert = true;
  try {
    const response = await fetch(form.getAttribute("action"), { method: "POST", body });
    outcome = await response.json();
    if (!response.ok) outcome = { error: outcome.message };
  } catch {
    outcome = { error: "the server did not respond, so this may not have been saved. What you typed is still here" };
  }
  if (outcome.location) return location.assign(outcome.location);
  if (errorElement) {
    errorElement.hidden = !outcome.error;
    errorElement.textContent = outcome.error?.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
  }
  if (!outcome.error) {
    showToast(outcome.warning ?? outcome.message, "warning" in outcome);
    for (const field of form.elements) editedFields.delete(field);
    await refreshElement(page, true);
    form.reset();
  }
  form.inert = false;
  submitter?.focus();
}

function applyQuery(form) {
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  refreshElement(page, true);
}

function getSliderScale(slider) {
  const [low, high, step] = [slider.dataset.low, slider.dataset.high, slider.dataset.step].map(Number);
  const [forward, inverse] = "log" in slider.dataset ? [Math.log, Math.exp] : [Number, Number];
  const span = forward(high) - forward(low);
  return {
    toFraction: (value) => (forward(value) - forward(low)) / span,
    toValue(fraction) {
      const value = inverse(forward(low) + fraction * span);
      const digitCount = SLIDER_DIGITS + Math.max(0, Math.ceil(Math.log10(Math.abs(value) / (high - low))) || 0);
      const stepCount = Math.min(Math.round((value - low) / step), Math.floor((high - low) / step + 1e-9));
      const rounded = step ? (low + stepCount * step).toPrecision(15) : value.toPrecision(Math.min(digitCount, 17));
      return Math.min(Math.max(Number(rounded), low), high);
    },
  };
}

function positionSliders() {
  for (const slider of document.querySelectorAll("[data-for]:not(:focus)")) {
    const fraction = getSliderScale(slider).toFraction(Number(document.getElementById(slider.dataset.for).value));
    if (Number.isFinite(fraction)) slider.value = fraction * slider.max;
  }
}

document.addEventListener("input", ({ target }) => {
  const field = target.dataset.for ? document.getElementById(target.dataset.for) : target;
  if (field !== target) field.value = getSliderScale(target).toValue(target.value / target.max);
  editedFields.add(field);
  if (field.form?.hasAttribute("data-instant")) {
    clearTimeout(inputTimer);
    inputTimer = setTimeout(applyQuery, INPUT_DELAY_MS, field.form);
  }
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.hasAttribute("data-instant")) applyQuery(form);
  else if (!form.inert && (!form.dataset.confirm || confirm(form.dataset.confirm))) submitForm(form, event.submitter);
});

document.addEventListener("click", ({ target }) => {
  if (target.id === "toast") target.hidden = true;
  if (target.matches("[data-remove]")) {
    target.closest("section").querySelector("[data-add]").focus();
    target.closest(".row").remove();
  } else if (target.matches("[data-add]")) {
    const template = target.previousElementSibling;
    template.before(template.content.cloneNode(true));
    template.previousElementSibling.querySelector("input, select").focus();
  }
});

localizeTimes(document);
positionSliders();
refreshDueElements();
setInterval(refreshDueElements, 100);
