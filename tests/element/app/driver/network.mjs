// The browser and its network: loopback only, with the token on media requests.
//
// Playwright's `route` is avoided. While one is set, Playwright itself approves every CORS preflight, so the
// proxy's answers to them would go untested.
import { chromium } from "playwright-core";

const LEGACY_MEDIA = /\/_matrix\/media\/v3\/(?=download\/|thumbnail\/)/;

export function launch(executablePath) {
    // The rule also covers hosts that are given as IP addresses.
    const onlyLoopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"];
    return chromium.launch({ executablePath, args: [...onlyLoopback, "--disable-gpu"] });
}

/** A page with storage of its own, as on another computer. */
export async function openWindow(browser) {
    const context = await browser.newContext({ viewport: { width: 1180, height: 720 }, locale: "en-GB" });
    const page = await context.newPage();
    await authenticateMedia(page);
    return page;
}

/** Moves downloads to the authenticated endpoints and adds the token, as Element Desktop's main process does. */
async function authenticateMedia(page) {
    const devtools = await page.context().newCDPSession(page);

    async function changesTo({ url, headers }) {
        const login = await page.evaluate(async () => {
            const client = window.mxMatrixClientPeg.get();
            const supported = await client.isVersionSupported("v1.11");
            return { supported, homeserver: client.getHomeserverUrl(), token: client.getAccessToken() };
        });
        if (!login.supported || new URL(url).origin !== new URL(login.homeserver).origin) return {};
        const all = Object.entries({ ...headers, Authorization: `Bearer ${login.token}` });
        return {
            url: url.replace(LEGACY_MEDIA, "/_matrix/client/v1/media/"),
            headers: all.map(([name, value]) => ({ name, value })),
        };
    }

    devtools.on("Fetch.requestPaused", ({ requestId, request }) =>
        changesTo(request)
            .then((changes) => devtools.send("Fetch.continueRequest", { requestId, ...changes }))
            // A reload has taken the page, and its request with it.
            .catch(() => {}),
    );
    const patterns = ["download", "thumbnail"].map((kind) => ({ urlPattern: `*/_matrix/media/v3/${kind}/*` }));
    await devtools.send("Fetch.enable", { patterns });
}
