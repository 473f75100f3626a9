// Bundles Element's interface into www/. matrix-react-sdk expects Element's webpack set-up, which the plugins replace.
import fs from "node:fs";
import path from "node:path";

import esbuild from "esbuild";
import postcss from "postcss";
import postcssImport from "postcss-import";
import postcssMixins from "postcss-mixins";
import postcssNested from "postcss-nested";
import postcssScss from "postcss-scss";
import postcssVariables from "postcss-simple-vars";

const HERE = import.meta.dirname;
const OUT = path.join(HERE, "www");
const MODULES = path.join(HERE, "node_modules");
const SDK = path.join(MODULES, "matrix-react-sdk");
const WORKERS = ["blurhash", "indexeddb", "playback"];
const ASSETS = [".gif", ".mp3", ".ogg", ".png", ".svg", ".ttf", ".wasm", ".woff", ".woff2"];
const COMMON = {
    absWorkingDir: HERE,
    bundle: true,
    loader: Object.fromEntries(ASSETS.map((extension) => [extension, "file"])),
    logLevel: "error",
    outdir: OUT,
};

/** Sends imports of TypeScript sources to their compiled files, so that no module is bundled twice. */
const compiledFiles = {
    name: "compiled-files",
    setup(build) {
        build.onResolve({ filter: /^matrix-js-sdk\/src\// }, ({ path: name, kind }) =>
            build.resolve(name.replace("/src/", "/lib/"), { kind, resolveDir: HERE }),
        );
        build.onResolve({ filter: /^\..*(\/src\/|\.tsx?$)/ }, ({ path: name, importer, resolveDir }) => {
            if (!importer.startsWith(SDK)) return undefined;
            const [, ...inside] = path.relative(SDK, path.resolve(resolveDir, name)).split(path.sep);
            return { path: `${path.join(SDK, "lib", ...inside).replace(/\.tsx?$/, "")}.js` };
        });
    },
};

/** Replaces the modules that only webpack can load, and those of Node that libraries import but do not use here. */
const standIns = {
    name: "stand-ins",
    setup(build) {
        const sources = [
            [/^\$webapp\/i18n\/languages\.json$/, 'export default "i18n/languages.json";'],
            [/^!!raw-loader!/, 'export default "";'],
            [/\/recorderWorkletFactory$/, "export default async () => {};"],
            [/^(crypto|fs|net|path|stream|tls)$/, "export default {};"],
            ...WORKERS.map((name) => [
                new RegExp(`/${name}WorkerFactory$`),
                `export default (options) => new Worker("${name}.worker.js", options);`,
            ]),
        ];
        for (const [filter, pluginData] of sources) {
            build.onResolve({ filter }, ({ path: name }) => ({ path: name, namespace: "stand-in", pluginData }));
        }
        build.onLoad({ filter: /./, namespace: "stand-in" }, ({ pluginData }) => ({ contents: pluginData }));
    },
};

/** Gives each SVG file the two exports that Element uses: its address, and `Icon`, a React component. */
const icons = {
    name: "icons",
    setup(build) {
        build.onLoad({ filter: /\.svg$/ }, ({ path: file }) => {
            const svg = fs.readFileSync(file, "utf8");
            const [, opening, inner = ""] = svg.match(/<svg([^>]*)>(?:(.*)<\/svg>)?/s);
            const attributes = [...opening.matchAll(/([\w-]+)="([^"]*)"/g)].map(([, name, value]) => [name, value]);
            const fixed = Object.fromEntries(attributes.filter(([name]) => name !== "style"));
            const props = JSON.stringify({ ...fixed, dangerouslySetInnerHTML: { __html: inner } });
            const contents = `
                import { createElement } from "react";
                export const Icon = (given) => createElement("svg", { ...${props}, ...given });
                export default ${JSON.stringify(`data:image/svg+xml,${encodeURIComponent(svg)}`)};`;
            return { contents, resolveDir: HERE };
        });
    },
};

function buildScripts() {
    const workers = WORKERS.map((name) => [`${name}.worker`, path.join(SDK, "lib", "workers", `${name}.worker.js`)]);
    return esbuild.build({
        ...COMMON,
        entryPoints: { shell: "page/shell.js", ...Object.fromEntries(workers) },
        // The package names a CommonJS build that it does not ship.
        alias: { "@vector-im/matrix-wysiwyg": path.join(MODULES, "@vector-im/matrix-wysiwyg/dist/matrix-wysiwyg.js") },
        define: { global: "globalThis", "process.env.NODE_ENV": '"production"' },
        inject: ["page/globals.js"],
        // Each test loads the page several times, and half the text parses faster.
        minifyWhitespace: true,
        plugins: [compiledFiles, standIns, icons],
    });
}

async function buildTheme() {
    const from = path.join(SDK, "res/themes/light/css/light.pcss");
    const { css } = await postcss([
        postcssImport({ filter: (name) => name.endsWith(".pcss") }),
        postcssMixins(),
        postcssVariables({ silent: true }),
        postcssNested(),
    ]).process(fs.readFileSync(from, "utf8"), { from, parser: postcssScss });
    const contents = css.replaceAll('url("@vector-im/compound-design-tokens/icons', (text) =>
        text.replace("@", `${MODULES}/@`),
    );
    const stdin = { contents, loader: "css", resolveDir: path.dirname(from) };
    await esbuild.build({ ...COMMON, stdin, outdir: undefined, outfile: path.join(OUT, "light.css") });
}

fs.rmSync(OUT, { force: true, recursive: true });
await Promise.all([buildScripts(), buildTheme()]);
fs.cpSync(path.join(SDK, "res/media"), path.join(OUT, "media"), { recursive: true });
fs.cpSync(path.join(SDK, "src/i18n/strings/en_EN.json"), path.join(OUT, "i18n/en.json"));
fs.writeFileSync(path.join(OUT, "i18n/languages.json"), JSON.stringify({ en: "en.json" }));
fs.cpSync(path.join(HERE, "page/usercontent.html"), path.join(OUT, "usercontent/index.html"));
// Last, since the tests take it as the sign of a finished build.
fs.cpSync(path.join(HERE, "page/index.html"), path.join(OUT, "index.html"));
