import { readTimeline } from "./timeline.mjs";

const PATIENCE_MS = 45_000;
const PANELS = { room: ".mx_RoomView_body", thread: ".mx_ThreadView" };

/** What a user does in one Element window, by its buttons and fields. Messages are named by their event ids. */
export class Element {
    #page;
    #log = [];
    #leftAt;

    constructor(page) {
        this.#page = page;
        page.setDefaultTimeout(PATIENCE_MS);
        page.on("console", (message) => this.#log.push(`${message.type()}: ${message.text()}`));
        page.on("pageerror", (error) => this.#log.push(`uncaught: ${error.stack}`));
        page.on("response", (response) => {
            this.#log.push(`${response.status()} ${response.request().method()} ${response.url()}`);
        });
        page.on("requestfailed", (request) => this.#log.push(`${request.failure().errorText} ${request.url()}`));
    }

    // Signing in

    async open(url) {
        // Bubbles that announce new features would cover the buttons. One may also close by itself.
        const announcement = this.#button("OK", this.#page.locator("[role=dialog]:not(.mx_Dialog *)"));
        const dismiss = (ok) => ok.click({ timeout: 2000 }).catch(() => {});
        await this.#page.addLocatorHandler(announcement.first(), dismiss, { noWaitAfter: true });
        await this.#page.goto(url);
    }

    /** Closes Element and keeps its storage, until `comeBack`. */
    async leave() {
        this.#leftAt = this.#page.url();
        await this.#page.goto("about:blank");
    }

    async comeBack() {
        await this.#page.goto(this.#leftAt);
        await this.#page.locator(".mx_MatrixChat").waitFor();
    }

    async reload() {
        await this.#page.reload();
        await this.#page.locator(".mx_MatrixChat").waitFor();
    }

    async chooseHomeserver(url) {
        await this.#button("Edit").click();
        await this.#page.getByRole("textbox", { name: "Other homeserver" }).fill(url);
        await this.#button("Continue").click();
        await this.#page.locator(".mx_ServerPickerDialog").waitFor({ state: "detached" });
    }

    async signIn(name, password) {
        await this.#page.getByRole("textbox", { name: "Username" }).fill(name);
        await this.#page.getByPlaceholder("Password").fill(password);
        await this.#button("Sign in").click();
        await this.#page.locator(".mx_MatrixChat, .mx_CompleteSecurityBody").first().waitFor();
    }

    async typeSecurityPhrase(phrase) {
        await this.#page.getByRole("heading", { name: "Verify this device" }).waitFor();
        await this.#button("Verify with Security Key or Phrase").click();
        await this.#page.getByPlaceholder("Security Phrase").fill(phrase);
    }

    async finishVerification() {
        await this.#button("Continue").click();
        await this.#page.getByRole("heading", { name: "Device verified" }).waitFor();
        await this.#button("Done").click();
        await this.#page.locator(".mx_MatrixChat").waitFor();
    }

    async setDisplayName(name) {
        await this.#page.evaluate((name) => window.mxMatrixClientPeg.get().setDisplayName(name), name);
    }

    // Rooms

    async createRoom(name) {
        await this.#button("Add room").first().click();
        await this.#page.getByRole("menuitem", { name: "New room" }).click();
        await this.#page.getByRole("textbox", { name: "Name" }).fill(name);
        await this.#button("Create room").click();
        await this.#roomIsOpen(name);
        return this.#page.evaluate(() => window.matrixChat.state.currentRoomId);
    }

    async invite(userId) {
        await this.#button("Room info").first().click();
        await this.#page.getByRole("menuitem", { name: "Invite" }).click();
        const dialog = this.#page.locator(".mx_InviteDialog_other");
        await dialog.getByTestId("invite-dialog-input").fill(userId);
        await this.#button("Invite", dialog).click();
        await dialog.waitFor({ state: "detached" });
        await this.closePanel();
    }

    async acceptInvitation(name) {
        await this.#roomTile(name).click();
        await this.#button("Accept").click();
        await this.#roomIsOpen(name);
    }

    async openRoom(name) {
        await this.#roomTile(name).click();
        await this.#roomIsOpen(name);
    }

    async closePanel() {
        await this.#page.getByTestId("base-card-close-button").click();
    }

    async scrollUp() {
        await this.#page.locator(".mx_RoomView_messagePanel").first().hover();
        await this.#page.mouse.wheel(0, -500);
    }

    // Messages

    async send(text, panel = "room") {
        const composer = this.#page.locator(`${PANELS[panel]} .mx_SendMessageComposer [role=textbox]`);
        await composer.fill(text);
        await composer.press("Enter");
    }

    async retry() {
        await this.#button("Retry all").click();
    }

    async reply(id, text) {
        await this.#act(id, "Reply");
        await this.#page.locator(".mx_ReplyPreview").waitFor();
        await this.send(text);
    }

    /** Types at the end of what the editor offers, which for a marked message includes the mark. */
    async appendByEdit(id, text) {
        await this.#act(id, "Edit");
        const editor = this.#page.getByRole("textbox", { name: "Edit message" });
        await editor.press("Control+End");
        await this.#page.keyboard.insertText(text);
        await this.#button("Save").click();
    }

    async react(id, emoji) {
        await this.#act(id, "React");
        await this.#page.locator(".mx_EmojiPicker_footer .mx_EmojiPicker_item", { hasText: emoji }).click();
    }

    async openThread(id) {
        await this.#act(id, "Reply in thread");
        await this.#page.locator(PANELS.thread).waitFor();
    }

    async forward(id, roomName) {
        await this.#act(id, "Options");
        await this.#page.getByRole("menuitem", { name: "Forward" }).click();
        const entry = this.#page.locator(".mx_ForwardList_entry", { hasText: roomName });
        await entry.locator(".mx_ForwardList_sendButton").click();
        await entry.locator(".mx_ForwardList_sent").waitFor();
        await this.#button("Close dialog").click();
    }

    async upload(file) {
        await this.#page.locator(`${PANELS.room} .mx_MessageComposer input[type=file]`).setInputFiles(file);
        await this.#button("Upload").click();
    }

    async download(id, file) {
        const [download] = await Promise.all([this.#page.waitForEvent("download"), this.#act(id, "Download")]);
        await download.saveAs(file);
    }

    // Looking

    async timeline(panel = "room") {
        return this.#page.locator(PANELS[panel]).evaluate(readTimeline);
    }

    /** The decrypted content of each event in the open room, with the edits and quotes that no line shows. */
    async contents() {
        return this.#page.evaluate(() => {
            const room = window.mxMatrixClientPeg.get().getRoom(window.matrixChat.state.currentRoomId);
            const events = room.getLiveTimeline().getEvents();
            return events.map((event) => event.getOriginalContent());
        });
    }

    async toasts() {
        return this.#page.locator(".mx_Toast_toast").allInnerTexts();
    }

    /** The token and the public keys of this window's own device. */
    async credentials() {
        return this.#page.evaluate(async () => {
            const client = window.mxMatrixClientPeg.get();
            return { token: client.getAccessToken(), ...(await client.getCrypto().getOwnDeviceKeys()) };
        });
    }

    async screenshot(file) {
        // Away from any message, whose buttons would show.
        await this.#page.mouse.move(0, 0);
        await this.#page.screenshot({ path: file, animations: "disabled" });
    }

    /** The console, and a line of "STATUS METHOD URL" for each request. */
    async log() {
        return this.#log.join("\n");
    }

    #button(name, within = this.#page) {
        return within.getByRole("button", { name, exact: true });
    }

    #roomTile(name) {
        return this.#page.locator(".mx_RoomTile", { has: this.#page.getByText(name, { exact: true }) });
    }

    async #roomIsOpen(name) {
        await this.#page.locator(".mx_RoomHeader_heading", { hasText: name }).waitFor();
        await this.#page.locator(`${PANELS.room} .mx_SendMessageComposer`).waitFor();
    }

    /** Presses one of the buttons that show while the pointer is on a message. */
    async #act(id, name) {
        const tile = this.#page.locator(`${PANELS.room} .mx_EventTile[data-event-id="${id}"]`);
        // A message that arrives meanwhile moves the tile from under the pointer, so it takes several tries.
        for (const deadline = Date.now() + PATIENCE_MS; ; ) {
            await tile.locator(".mx_EventTile_line").first().hover();
            try {
                return await this.#button(name, tile.locator(".mx_MessageActionBar")).click({ timeout: 5000 });
            } catch (error) {
                if (Date.now() > deadline) throw error;
            }
        }
    }
}
