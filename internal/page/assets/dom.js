// Builds elements. Text from the cluster only ever becomes text nodes and attribute values.

export const byId = (id) => document.getElementById(id);

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

// replace leaves equal content alone, so that a screen reader does not announce it again.
export function replace(parent, children) {
  const text = children.map((child) => child.textContent).join("");
  if (parent.textContent !== text) parent.replaceChildren(...children);
}

// keepingFocus runs a change that may move the focused element, or replace it with one of the same id.
export function keepingFocus(change) {
  const focused = document.activeElement;
  const summary = focused?.closest("details")?.firstChild;
  change();
  if (!focused || document.activeElement === focused) return;
  [focused, byId(focused.id), summary].find((node) => node?.isConnected)?.focus({ preventScroll: true });
}
