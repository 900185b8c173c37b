"use strict";

const PARALLEL_UPLOADS = 4;
const POLL_MS = 400;
const RETRY_MS = 2000;
const TASKS = {
  anatomy: "tissues and hippocampi",
  glioma: "glioma",
  stroke: "stroke lesions",
  tumor: "tumor in a slice",
  compare: "change between visits",
};
const byId = (id) => document.getElementById(id);
// The key outlives a reload, so that the results are not lost with it.
let key = sessionStorage.getItem("key");
let sequences = {};

class NoAnswer extends Error {}
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

// Names go in as text nodes, never as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function show(...ids) {
  const parts = ["choose", "busy", "plan", "results", "measure", "download", "overview", "who", "report"];
  for (const id of parts) byId(id).hidden = !ids.includes(id);
  byId("actions").hidden = ids.includes("choose");
}

function showBusy(text, done, total, ...others) {
  show("busy", ...others);
  byId("doing").textContent = text;
  if (total) Object.assign(byId("bar"), { max: total, value: done });
  else byId("bar").removeAttribute("value");
}

function showError(text) {
  Object.assign(byId("error"), { textContent: text, hidden: !text });
}

async function ask(method, path, body) {
  const isJson = body && !(body instanceof Blob);
  const response = await fetch(`uploads${path}`, {
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: isJson ? { "Content-Type": "application/json" } : {},
  }).catch(() => {
    throw new NoAnswer("brainlens does not answer, or a file cannot be read. Is it still running?");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

// Runs one step of the upload that is current. An answer about a deleted one is ignored.
async function step(method, path, body) {
  const mine = key;
  const answer = ask(method, `/${mine}${path}`, body);
  await answer.catch(() => {});
  return key && mine === key ? answer : new Promise(() => {});
}

function startOver() {
  if (key) ask("DELETE", `/${key}`).catch(() => {});
  [key, sequences] = [null, {}];
  sessionStorage.removeItem("key");
  byId("report").removeAttribute("src");
  byId("together").checked = false;
  byId("files").value = byId("folder").value = "";
  showError("");
  show("choose");
}

const guarded = (action) => (event) =>
  action(event).catch((error) => {
    startOver();
    showError(error.message);
  });

async function filesUnder(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const [reader, found] = [entry.createReader(), []];
  // A reader gives a folder's entries a hundred at a time.
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; ) {
    for (const inner of batch) found.push(await filesUnder(inner));
  }
  return found.flat();
}

async function upload(files) {
  if (!files.length) throw new Error("There are no files in that.");
  const size = files.reduce((sum, [, file]) => sum + file.size, 0);
  let [next, sent] = [0, 0];
  showError("");
  showBusy("Reading the files", 0, files.length > 1 ? size : 0);
  ({ key } = await ask("POST", `?size=${size}`));
  sessionStorage.setItem("key", key);
  const send = async () => {
    while (next < files.length) {
      const [name, file] = files[next++];
      await step("PUT", `/files?name=${encodeURIComponent(name)}`, file);
      showBusy("Reading the files", (sent += file.size), size);
    }
  };
  await Promise.all(Array.from({ length: PARALLEL_UPLOADS }, send));
  showBusy("Sorting the series");
  await showPlan();
}

function choices() {
  const boxes = ["together", "force", "dicom_seg"].map((id) => [id, byId(id).checked]);
  return { sequences, ...Object.fromEntries(boxes) };
}

function seriesRow(series, names) {
  sequences[series.id] = series.sequence;
  const options = ["", ...names].map((x) => new Option(x || "not used", x, false, x === series.sequence));
  const select = element("select", { ariaLabel: `Sequence of ${series.name}` }, ...options);
  select.onchange = guarded(() => ((sequences[series.id] = select.value), showPlan()));
  const description = series.description + (series.derived ? " (reformat)" : "");
  return element("tr", {}, ...[series.name, description, select].map((x) => element("td", {}, x)));
}

let plansAsked = 0;
async function showPlan() {
  const mine = ++plansAsked;
  byId("measure").disabled = true;
  const plan = await step("POST", "/plan", choices());
  if (mine !== plansAsked) return;
  const cards = plan.cases.map((study) => {
    const tasks = `To measure: ${study.tasks.map((task) => TASKS[task]).join(", ")}`;
    const notes = [study.problem, ...study.doubts].filter(Boolean);
    return element(
      "div",
      { className: "study" },
      element("h3", {}, study.name),
      element("p", { className: "remark", hidden: !!study.problem }, tasks),
      element("p", { className: "remark" }, study.visits.join(" → ")),
      ...notes.map((note) => element("p", { className: "problem" }, note)),
      element("table", {}, ...study.series.map((series) => seriesRow(series, plan.sequences))),
    );
  });
  byId("studies").replaceChildren(...cards);
  byId("join").hidden = !plan.can_join;
  byId("measure").disabled = plan.cases.every((study) => study.problem);
  show("plan", "measure");
}

const reportOf = (name) => `uploads/${key}/results/${encodeURIComponent(name)}/report.html`;

function caseRow(one) {
  const link = element("a", { href: reportOf(one.name), target: "_blank" }, one.name);
  const cells = [
    one.has_report ? link : one.name,
    element("span", { className: `tag ${one.standing}` }, one.standing),
    one.reasons.join(" "),
  ];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

// The run goes on when a connection drops, so that must not delete it.
async function currentStatus() {
  for (const mine = key; key && mine === key; ) {
    try {
      const status = await step("GET", "");
      showError("");
      return status;
    } catch (error) {
      if (!(error instanceof NoAnswer)) throw error;
      showError("brainlens does not answer. Trying again.");
      await pause(RETRY_MS);
    }
  }
  return new Promise(() => {});
}

async function follow() {
  const status = await currentStatus();
  if (status.stage === "uploading") return startOver();
  if (status.stage === "failed") throw new Error(status.error);
  if (status.stage === "done" || byId("cases").children.length !== status.cases.length) {
    byId("cases").replaceChildren(...status.cases.map(caseRow));
  }
  if (status.stage === "running") {
    const text = status.total ? `Measuring: ${status.done} of ${status.total} done` : "Measuring";
    showBusy(text, status.done, status.total, ...(status.done ? ["results"] : []));
    await pause(POLL_MS);
    return follow();
  }
  const first = status.cases.find((one) => one.has_report);
  byId("download").href = `uploads/${key}/results.zip`;
  byId("overview").href = `uploads/${key}/results/index.html`;
  if (first) byId("report").src = reportOf(first.name);
  byId("who").href = `uploads/${key}/who-is-who.csv`;
  const several = status.cases.length > 1;
  show("results", "download", first && "report", several && "overview", status.has_key && "who");
}

for (const input of [byId("files"), byId("folder")]) {
  input.onchange = guarded(() =>
    upload([...input.files].map((file) => [file.webkitRelativePath || file.name, file])),
  );
}
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = guarded(async (event) => {
  event.preventDefault();
  document.ondragleave();
  if (byId("choose").hidden) return;
  const dropped = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const lists = dropped.map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry?.isDirectory ? filesUnder(entry) : [[file.name, file]];
  });
  await upload((await Promise.all(lists)).flat());
});
byId("together").onchange = guarded(showPlan);
byId("measure").onclick = guarded(async () => {
  showBusy("Measuring");
  await step("POST", "/run", choices());
  await follow();
});
byId("reset").onclick = startOver;
if (key) guarded(follow)();
