// Starts matrix-react-sdk as Element Web does: with a config, a platform, and the screen that the address names.
// It uses `require` for its order, since the SDK's modules read the config and the language while they load.
require("matrix-js-sdk/src/browser-index");
const SdkConfig = require("matrix-react-sdk/lib/SdkConfig").default;

// `?homeserver=URL` is the server that the sign-in screen offers first. Every setting has Element's default.
const homeserver = new URLSearchParams(location.search).get("homeserver");
SdkConfig.put({
    brand: "Element",
    disable_guests: true,
    validated_server_config: { hsUrl: homeserver, hsName: "localhost", hsNameIsDifferent: false, isDefault: true },
});

require("matrix-react-sdk/lib/settings/SettingsStore");
const { setLanguage } = require("matrix-react-sdk/lib/languageHandler");
const BasePlatform = require("matrix-react-sdk/lib/BasePlatform").default;
const PlatformPeg = require("matrix-react-sdk/lib/PlatformPeg").default;
const { createElement } = require("react");
const { render } = require("react-dom");

class Platform extends BasePlatform {
    getConfig = async () => SdkConfig.get();
    getAppVersion = async () => "3.114.0";
    getDefaultDeviceDisplayName = () => "Element";
    getHumanReadableName = () => "Web";
    requestNotificationPermission = async () => "denied";
    reload = () => location.reload();
}

async function start() {
    PlatformPeg.set(new Platform());
    await setLanguage("en");
    const MatrixChat = require("matrix-react-sdk/lib/components/structures/MatrixChat").default;
    const app = createElement(MatrixChat, {
        config: SdkConfig.get(),
        enableGuest: false,
        initialScreenAfterLogin: { screen: decodeURIComponent(location.hash.slice(2)) || "login", params: {} },
        onNewScreen: (screen) => history.replaceState(null, "", `#/${screen}`),
        onTokenLoginCompleted: () => {},
        realQueryParams: {},
        startingFragmentQueryParams: {},
    });
    window.matrixChat = render(app, document.getElementById("matrixchat"));
}

start();
