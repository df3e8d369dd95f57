import { element, get, row, url } from "./common.js";

const SHOWN_METRICS = ["recall@10", "recall@20", "ndcg@10", "auc"];
const LIST_LENGTH = 12;

const byId = (id) => document.getElementById(id);
const link = (kind, id, ...children) =>
  element("a", { href: `#${new URLSearchParams([[kind, id]])}` }, ...children);

const run = await get("run");
// An answer is dropped if a later request has begun, since answers may arrive out of order.
let latestView = 0;
let latestSearch = 0;

function showError(error) {
  byId("error").textContent = error?.message ?? "";
  byId("error").hidden = !error;
}

function showRun() {
  const counts = `${run.users.toLocaleString("en")} users and ${run.items.toLocaleString("en")} items`;
  byId("summary").textContent = `${run.model}, on ${counts}`;
  if (run.figures.length) {
    const names = SHOWN_METRICS.filter((name) => name in run.figures[0].test);
    const cells = ({ name, test }) => [name, ...names.map((metric) => test[metric].toFixed(4))];
    byId("figures").append(row("th", ["test", ...names]), ...run.figures.map((x) => row("td", cells(x))));
  }
  for (const { name, values } of run.columns) {
    const options = values.map((value) => element("option", { value: `${name}=${value}` }, value));
    const select = element("select", {}, element("option", { value: "" }, "any"), ...options);
    byId("filters").append(element("label", {}, `${name} `, select));
  }
}

function card(id, title, ...notes) {
  const body = element("div", {}, link("item", id, title ?? id), ...notes);
  if (!run.has_pictures) return element("li", { title: id }, body);
  const picture = element("img", { src: url("picture", [["item", id]]), alt: "" });
  picture.onerror = () => picture.classList.add("missing");
  return element("li", { title: id }, picture, body);
}

function limits() {
  const filters = [...byId("filters").querySelectorAll("select")].filter((select) => select.value);
  const conditions = filters.map((select) => ["filter", select.value]);
  return [["k", LIST_LENGTH], ["diversity", byId("diversity").value], ...conditions];
}

async function titlesOf(items) {
  const titles = items.length ? await get("titles", items.map((item) => ["item", item])) : [];
  return new Map(items.map((item, place) => [item, titles[place] ?? item]));
}

function listCards(list, titles) {
  return list.items.map((id, rank) => {
    const reasons = (list.because?.[rank] ?? []).map((item) => titles.get(item));
    const why = reasons.length ? `because of ${reasons.join("; ")}` : "";
    const score = element("span", { className: "score" }, list.scores[rank].toFixed(2));
    return card(id, list.titles?.[rank], score, element("small", {}, why));
  });
}

async function userView(user) {
  const options = [["user", user], ["explain", true], ["include_seen", byId("include-seen").checked]];
  const [history, [list]] = await Promise.all([
    get("history", [["user", user]]),
    get("recommend", [...options, ...limits()]),
  ]);
  const shown = history.count > history.items.length ? `${history.items.length} of ` : "";
  return {
    left: [`History of ${user} (${shown}${history.count})`, history.items.map((id, n) => card(id, history.titles[n]))],
    right: [
      list.popular ? "Trending, since no like is known" : "Recommended",
      listCards(list, await titlesOf([...new Set(list.because.flat())])),
    ],
  };
}

async function itemView(item) {
  const [titles, [list]] = await Promise.all([titlesOf([item]), get("similar", [["item", item], ...limits()])]);
  return { left: [`Item ${item}`, [card(item, titles.get(item))]], right: ["Similar items", listCards(list)] };
}

async function showView() {
  const number = ++latestView;
  const chosen = new URLSearchParams(location.hash.slice(1));
  let view = { left: ["", []], right: ["", []] };
  let failure = null;
  try {
    view = await (chosen.has("item") ? itemView(chosen.get("item")) : userView(chosen.get("user")));
  } catch (error) {
    failure = error;
  }
  if (number !== latestView) return;
  showError(failure);
  for (const [side, [heading, cards]] of Object.entries(view)) {
    byId(`${side}-heading`).textContent = heading;
    byId(side).replaceChildren(...cards);
  }
}

async function showMatches() {
  const number = ++latestSearch;
  const found = await get("search", [["text", byId("search").value.trim()]]);
  if (number !== latestSearch) return;
  const line = (heading, links) => element("p", {}, element("b", {}, heading), ...(links.length ? links : ["none"]));
  byId("matches").replaceChildren(
    line("Users", found.users.map((id) => link("user", id, id))),
    line("Items", found.items.map((id, n) => link("item", id, found.titles[n] ?? id))),
  );
}

const followFirstMatch = () => byId("matches").querySelector("a")?.click();

showRun();
addEventListener("hashchange", showView);
byId("search").oninput = () => showMatches().catch(showError);
byId("controls").onchange = (event) => event.target !== byId("search") && showView();
byId("controls").onsubmit = (event) => {
  event.preventDefault();
  showMatches().then(followFirstMatch, showError);
};
await showMatches();
if (!location.hash) history.replaceState(null, "", byId("matches").querySelector("a").href);
showView();
