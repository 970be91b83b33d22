// Keeps a server-rendered page current. It fetches the page again when the server says that
// something changed, and patches the parts marked `data-live` and the keyed rows of `#rows`.

const RETRY_MS = 2000;
const { base, page } = document.body.dataset;
// The least time between two fetches. A busy gateway reports verdicts without pause.
const REST_MS = page === "activity" ? 250 : 25;
const byId = (id) => document.getElementById(id);

// Times

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const date = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

function duration(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  if (s < 60) return `${s}s`;
  if (s < 600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

const formats = {
  left: (at, now) => duration(at - now),
  ago: (at, now) => `${duration(now - at).split(" ")[0]} ago`,
  clock: (at) => clock.format(at),
  date: (at, now) => `${date.format(at)} (${formats.ago(at, now)})`,
};

function showTimes(root, now = Date.now()) {
  for (const time of root.querySelectorAll("time[data-show]")) {
    const at = Date.parse(time.dateTime);
    const text = formats[time.dataset.show](at, now);
    if (time.textContent !== text) time.textContent = text;
    if (time.dataset.show === "left") time.classList.toggle("soon", at - now < 30_000);
  }
}

// Patching

/** Makes `node` equal to `fresh`, keeping the elements that it can, and so the focus. */
function morph(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeName !== fresh.nodeName || !(node instanceof Element)) {
    node.replaceWith(fresh.cloneNode(true));
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) node.setAttribute(name, value);
  if (node.childNodes.length === fresh.childNodes.length) {
    for (const [i, child] of [...node.childNodes].entries()) morph(child, fresh.childNodes[i]);
  } else {
    node.replaceChildren(...fresh.cloneNode(true).childNodes);
  }
}

const list = byId("rows");
/** The rows that the server last sent, by id. */
let latest = new Map([...(list?.children ?? [])].map((row) => [row.id, row]));
// Nothing tells where a finger is about to land, so under touch the list never moves by itself.
let touch = matchMedia("(hover: none)").matches;

/** Shows `latest`. While the list is in use, or unless `force`d, no row changes its place. */
function showRows(force = false) {
  const focused = list.contains(document.activeElement) && document.activeElement.closest("li");
  const inUse = touch || list.matches(":hover") || (focused && !latest.has(focused.id));
  const still = !force && inUse && list.childElementCount > 0;
  let ended = 0;
  for (const row of [...list.children]) {
    if (latest.has(row.id)) {
      morph(row, latest.get(row.id));
    } else if (!still) {
      row.remove();
    } else if ("append" in list.dataset) {
      ended++;
      row.classList.add("ended");
      row.querySelector("time")?.replaceWith(endedMark());
    }
  }
  let withheld = 0;
  let cursor = list.firstElementChild;
  for (const [id, fresh] of latest) {
    const row = byId(id);
    if ("append" in list.dataset) {
      if (!row) list.append(fresh.cloneNode(true));
    } else if (still) {
      if (!row) withheld++;
    } else if (row && row === cursor) {
      cursor = cursor.nextElementSibling;
    } else {
      list.insertBefore(row ?? fresh.cloneNode(true), cursor);
    }
  }
  byId("settle").hidden = ended + withheld === 0;
  byId("settle").textContent = ended ? `Clear ${ended} ended` : `Show ${withheld} new`;
  showTimes(list);
}

function endedMark() {
  return Object.assign(document.createElement("span"), { className: "mark", textContent: "Ended" });
}

function show(fresh, force) {
  const now = Date.now();
  showTimes(document, now);
  showTimes(fresh, now);
  document.title = fresh.title;
  for (const part of document.querySelectorAll("[data-live]")) {
    const update = fresh.getElementById(part.id);
    // Changing the options of a menu that is open would move them under the pointer.
    if (!update || part === document.activeElement) continue;
    morph(part, update);
    if (part instanceof HTMLSelectElement) part.value = update.value;
  }
  if (list) {
    latest = new Map([...fresh.getElementById("rows").children].map((row) => [row.id, row]));
    showRows(force);
  }
  // The form is never replaced: the note stays, and nothing takes the place of its buttons.
  if (byId("choices")) byId("choices").disabled = fresh.getElementById("choices")?.disabled ?? true;
}

// The connection

const STATES = { live: "Live", offline: "Offline", ended: "Signed out", gone: "Not live" };
let stream;
let retry;
let over = false;

function setState(state) {
  byId("connection").textContent = STATES[state];
  byId("connection").dataset.state = state;
  for (const alert of document.querySelectorAll("[data-when]")) {
    alert.hidden = alert.dataset.when !== state;
  }
}

function disconnect() {
  clearTimeout(retry);
  stream?.close();
}

function end(state) {
  over = true;
  disconnect();
  setState(state);
  if (byId("choices")) byId("choices").disabled = true;
}

function lost() {
  if (over) return;
  disconnect();
  retry = setTimeout(
    () => {
      setState("offline");
      connect();
    },
    byId("connection").dataset.state === "offline" ? RETRY_MS : RETRY_MS / 4,
  );
}

let shown = location.href;

async function load() {
  const url = location.href;
  const reply = await fetch(url, { cache: "no-store" });
  if (reply.status === 401) return end("ended");
  if (reply.status === 404) return end(page === "review" ? "gone" : "ended");
  if (!reply.ok) throw new Error(`status ${reply.status}`);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (over || url !== location.href) return;
  // A namesake of the request on screen is another request.
  if (fresh.getElementById("review")?.dataset.uid !== byId("review")?.dataset.uid) {
    return end("gone");
  }
  show(fresh, page === "activity" && url !== shown);
  shown = url;
  if (stream?.readyState === EventSource.OPEN) setState("live");
}

let loading = false;
let stale = false;

/** Fetches the page, one request at a time, until it has caught up. */
async function refresh() {
  stale = true;
  if (loading) return;
  loading = true;
  while (stale && !over) {
    stale = false;
    await load().catch(lost);
    await new Promise((resolve) => setTimeout(resolve, REST_MS));
  }
  loading = false;
}

/** Browsers allow six connections to a host, so only a visible tab keeps a stream. */
function connect() {
  disconnect();
  if (over || document.hidden) return;
  stream = new EventSource(`${base}/events`);
  stream.addEventListener("open", refresh);
  stream.addEventListener("requests", refresh);
  if (page === "activity") stream.addEventListener("activity", refresh);
  stream.addEventListener("error", () => {
    // A stream does not say why it was refused; a fetch does.
    if (stream.readyState === EventSource.CLOSED) refresh();
    lost();
  });
}

// Input

if (list) {
  addEventListener("pointermove", (event) => {
    touch = event.pointerType !== "mouse";
  });
  list.addEventListener("pointerleave", () => requestAnimationFrame(() => showRows()));
  byId("settle").addEventListener("click", () => showRows(true));
  addEventListener("keydown", (event) => {
    const step = { j: 1, k: -1 }[event.key];
    if (!step || event.ctrlKey || event.metaKey || event.altKey) return;
    const links = [...list.querySelectorAll("a")];
    links[Math.max(0, links.indexOf(document.activeElement) + step)]?.focus();
  });
}

byId("filters")?.addEventListener("change", ({ currentTarget: form }) => {
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  refresh();
});

// A double click must not send the decision twice, and then report the second as refused.
let sentAt = Number.NEGATIVE_INFINITY;
byId("choices")?.form.addEventListener("submit", (event) => {
  if (event.timeStamp - sentAt < 2000) event.preventDefault();
  else sentAt = event.timeStamp;
});

document.addEventListener("visibilitychange", connect);
setInterval(() => document.hidden || showTimes(document), 1000);
showTimes(document);
connect();
