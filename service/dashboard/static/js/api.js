// Requests to the service, and the token that they carry.

import { queryOf } from "./state.js";

const TOKEN = "streamcube-token";
let onRefused = () => {};

export class ServiceError extends Error {
  /** `status` is 0 if the service did not answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

export function onUnauthorized(listener) {
  onRefused = listener;
}

/** Moves a `#token=...` out of the address. Says whether there was one. */
export function takeTokenFromAddress() {
  const given = /^#token=(.+)$/.exec(location.hash)?.[1];
  if (!given) return false;
  history.replaceState(null, "", location.pathname + location.search);
  try {
    setToken(decodeURIComponent(given));
  } catch {
    setToken(given);
  }
  return true;
}

export function ask(route, question, signal) {
  return send(`api/v1/dashboard/${route}?${queryOf(question)}`, { signal });
}

export function runSql(sql, signal) {
  const headers = { "Content-Type": "application/json" };
  return send(
    "api/v1/sql",
    { method: "POST", headers, body: JSON.stringify({ sql }), signal },
    wholeIntegers,
  );
}

/** A JavaScript number would round a long integer. */
function wholeIntegers(_, value, { source = "" } = {}) {
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source)
    ? BigInt(source)
    : value;
}

/** The floats of a `{bytes, data}` that the service packed. */
export function unpack({ bytes, data }) {
  const text = atob(data);
  const raw = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) raw[at] = text.charCodeAt(at);
  return bytes === 4 ? new Float32Array(raw.buffer) : new Float64Array(raw.buffer);
}

async function send(address, options, reviver) {
  const headers = { Accept: "application/json", ...options.headers };
  // A header cannot hold other characters, and no token has them.
  const token = sessionStorage.getItem(TOKEN)?.replace(/[^ -~]/g, "?");
  if (token) headers.Authorization = `Bearer ${token}`;
  let response, text;
  try {
    response = await fetch(address, { ...options, headers, cache: "no-store" });
    text = await response.text();
  } catch {
    throw new ServiceError("The service did not answer.", 0);
  }
  if (response.ok) return text ? JSON.parse(text, reviver) : null;
  if (response.status === 401) onRefused();
  throw new ServiceError(
    reasonIn(text) ?? `The service answered ${response.status}.`,
    response.status,
  );
}

function reasonIn(text) {
  try {
    return JSON.parse(text).error;
  } catch {
    return undefined; // a proxy's own page
  }
}
