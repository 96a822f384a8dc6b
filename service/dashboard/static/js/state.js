// Everything that the user has chosen lives in the address, so links and the back button work.

const listeners = [];

/** The current choices. `region` is a list of labels; the others are text or undefined. */
export function state() {
  const query = new URLSearchParams(location.search);
  return { ...Object.fromEntries(query), region: query.getAll("region") };
}

/** A query string in which lists repeat their key, and missing values are left out. */
export function queryOf(values) {
  const query = new URLSearchParams();
  for (const [key, value] of Object.entries(values)) {
    for (const item of [value].flat()) if (item != null) query.append(key, item);
  }
  return query.toString();
}

export function addressOf(values) {
  const query = queryOf(values);
  return location.pathname + (query && `?${query}`);
}

export function visit(address) {
  if (address !== location.pathname + location.search) history.pushState(null, "", address);
  notify();
}

/** Changes some choices and keeps the others. Undefined puts one back to its default. */
export function choose(changes) {
  visit(addressOf({ ...state(), ...changes }));
}

export function onChange(listener) {
  listeners.push(listener);
}

function notify() {
  for (const listener of listeners) listener();
}

addEventListener("popstate", notify);
