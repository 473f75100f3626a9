// Runs Chromium for the tests. Usage: node main.mjs CHROMIUM
//
// Each line of input is [window, step, ...arguments], where the step is a method of `Element`. A window opens at its
// first step. Each is answered by one line, {"result": ...} or {"error": "..."}. The end of input closes the browser.
import readline from "node:readline";

import { Element } from "./element.mjs";
import { launch, openWindow } from "./network.mjs";

const browser = await launch(process.argv[2]);
const windows = new Map();

async function run(name, step, ...values) {
    if (!windows.has(name)) windows.set(name, new Element(await openWindow(browser)));
    return (await windows.get(name)[step](...values)) ?? null;
}

for await (const line of readline.createInterface({ input: process.stdin })) {
    const answer = await run(...JSON.parse(line)).then(
        (result) => ({ result }),
        (error) => ({ error: error.stack }),
    );
    console.log(JSON.stringify(answer));
}
await browser.close();
