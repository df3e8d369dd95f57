// A string among the children becomes a text node, so a title or an ID is never read as HTML.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// `parameters` is a list of pairs, since a name may repeat.
export function url(route, parameters = []) {
  return `${route}?${new URLSearchParams(parameters)}`;
}

export async function get(route, parameters) {
  const response = await fetch(url(route, parameters));
  const content = await response.json();
  if (!response.ok) throw new Error(content.detail);
  return content;
}

export function row(tag, cells) {
  return element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
}
