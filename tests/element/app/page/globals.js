// Node's globals, which some of Element's libraries expect in the browser too.
export { Buffer } from "buffer";
export { default as process } from "process/browser";
