import { element, get, row, url } from "./common.js";

const description = await get("openapi.json");

function typeOf(schema) {
  if (schema.enum) return schema.enum.join(" or ");
  if (schema.anyOf) return schema.anyOf.filter((x) => x.type !== "null").map(typeOf).join(" or ");
  if (schema.type === "array") return `list of ${typeOf(schema.items)}`;
  return schema.type + ("maximum" in schema ? `, from ${schema.minimum} to ${schema.maximum}` : "");
}

function fieldsOf(operation) {
  const body = operation.requestBody?.content["application/json"].schema.$ref.split("/").pop();
  if (body) return Object.entries(description.components.schemas[body].properties);
  return (operation.parameters ?? []).map(({ name, schema }) => [name, schema]);
}

function section(path, method, operation) {
  const isPost = method === "post";
  const rows = fieldsOf(operation).map(([name, schema]) => {
    const given = isPost ? [] : [element("input", { name, ariaLabel: name })];
    return row("td", [name, typeOf(schema), JSON.stringify(schema.default) ?? "", schema.description ?? "", ...given]);
  });
  const body = element("textarea", { value: '{"users": [], "k": 10}', ariaLabel: "body", hidden: !isPost });
  const answer = element("pre");
  const heading = row("th", ["name", "type", "default", "meaning"]);
  const form = element("form", {}, element("table", { hidden: !rows.length }, heading, ...rows), body);
  form.append(element("button", {}, "Send"));
  form.onsubmit = async (event) => {
    event.preventDefault();
    const parameters = [...new FormData(form)].filter(([, value]) => value);
    const options = isPost ? { method, body: body.value, headers: { "Content-Type": "application/json" } } : {};
    const response = await fetch(url(`.${path}`, parameters), options);
    answer.textContent = `${response.status} ${await response.text()}`;
  };
  const title = element("h2", {}, `${method.toUpperCase()} ${path}`);
  return element("section", {}, title, element("p", {}, operation.description), form, answer);
}

for (const [path, operations] of Object.entries(description.paths)) {
  for (const [method, operation] of Object.entries(operations)) {
    document.getElementById("routes").append(section(path, method, operation));
  }
}
