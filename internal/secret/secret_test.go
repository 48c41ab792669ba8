package secret

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Keys are put together here, so that no scanner takes this file for a leak.
const body = "Zq7Lm2Xw9Rt4Vb6Nc8Kd3Hf5"

func pemKey(t *testing.T) string {
	der, err := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed([]byte(strings.Repeat("seed", 8))))
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: append(der, der...)}))
}

func TestSecretsAreHiddenByShapeAndContext(t *testing.T) {
	for _, c := range []struct{ text, secret string }{
		{"using % now", "sk-proj-" + body},
		{`'a\n%'`, "sk-ant-api03-" + body},
		{"(%)", "hf_" + body},
		{"id=%.", "AKIA" + "QWERTYUIOPASDFGH"},
		{"%", "AIza" + body},
		{"got %", "eyJhbGciOiJub25lIn0" + ".eyJzdWIiOiIxMjMifQ." + body},
		{"postgres://app:%@db:5432/x", "p@ss"},
		{"https://%@example.com/repo.git", body},
		{"GET https://example.com/v1?q=1&key=%&alt=json", "abc123"},
		{"https://example.com/?api_key=%", "plainwords"},
		{"https://example.com/?tavilyApiKey=%", "made-up"},
		{"https://example.com/blob?sv=2020&sig=%", "a%2Bb9cdefg%3D"},
		{"https://example.com/api/run?code=%", body + "=="},
		{"https://example.com/?token=%", "made-up-value"},
		{"https://example.com/?key=%", "onlyletters"},
		{"https://example.com/?n=1&token=%", "CAPITALS"},
		{"\x1b[1;31m%\x1b[0m", "sk-proj-" + body},
		{"Authorization: Bearer %", "abc.def.123456"},
		{"authorization: bearer %", body},
		{"{'Authorization': 'Token %'}", body},
		{"sent Basic %", "dXNlcjpwYXNz"},
		{"Cookie: %; Path=/", "session=" + body},
		{"{'x-api-key': '%', 'n': 1}", "made-up-value"},
		{`{\"password\": \"%\"}`, "hunter2"},
		{`os.environ["SEARCH_KEY"] = "%"`, body},
		{"export HF_TOKEN=%", "made-up-value-000"},
		{"server --api-key % --port 1", "made-up-value"},
		{"client_secret: %", body},
		{"key:\n%\nnext", strings.TrimSpace(pemKey(t))},
		{`{"k": "%\n"}`, strings.ReplaceAll(strings.TrimSpace(pemKey(t)), "\n", `\n`)},
	} {
		want := strings.Replace(c.text, "%", Mark, 1)
		assert.Equal(t, want, Hide(strings.Replace(c.text, "%", c.secret, 1)))
		assert.Equal(t, want, Hide(want))
	}
}

func TestOrdinaryTextIsLeftAlone(t *testing.T) {
	for name, value := range map[string]string{
		"MAX_TOKENS": "12345678", "TOKENIZER": "Qwen/Qwen3.5-4B", "TOKENIZERS_PARALLELISM": "false", "OPENAI_API_KEY": "EMPTY", "PGPASSWORD": "postgres",
		"SSH_AUTH_SOCK": "/tmp/ssh-b4Tn61wcE8/agent.sock", "HF_TOKEN_PATH": "/home/me/token", "EOS_TOKEN": "<|im_end|>", "SORT_KEY": "reward",
	} {
		t.Setenv(name, value)
	}
	for _, text := range []string{
		"12345678 tokens of Qwen/Qwen3.5-4B, false, EMPTY, postgres, /home/me/token, /tmp/ssh-b4Tn61wcE8/agent.sock, <|im_end|>, reward",
		`max_tokens=4096 tokenizer="meta-llama/Llama-3.1-8B" eos_token="<|endoftext|>" answer_key="ground_truth_v2" pass_reward = "correct_v2"`,
		`api_key=os.environ["OPENAI_API_KEY"], api_key=settings.openai_key2, token = tokenizer.eos_token_id, api_key_env = "JUDGE_KEY_2"`,
		`password: incorrect. api_key="EMPTY" api_key="your-api-key" f"?key={key}" api_key = f"{prefix}" secret = "banana" api_key = "OPENAI_API_KEY"`,
		"https://example.com/?api-version=2024-10-21&key=name&max_tokens=100&code=200 http://localhost:8000/a@b postgres://user:password@db",
		"hf_hub_download_with_retries sk-learn-compatible-model-2 task-1234567890123456789 sk-xxxxxxxxxxxxxxxxxxxxxxxx AKIA" + "IOSFODNN7EXAMPLE",
		"azure_ad_token_provider: AsyncAzureADTokenProvider, token: TextGenerationStreamOutputToken",
		"Basic understanding of Bearer instruments; " + `{"key": "9f86d081884c7d659a2feaa0c55ad015", "token": "internationalization"}`,
		`Basic reading/writing/arithmetic, Basic Programming101, {"cookie": "oatmeal_raisin", "prior_authorization": "not_required"}`,
		`{"primary_key": "550e8400-e29b-41d4-a716-446655440000", "answer_key": "B2C4D1A3", "cacheKey": "9f86d081884c7d659a2feaa0c55ad015"}`,
		`if line == "-----BEGIN PRIVATE KEY-----": credentials = "service-account-1a2b3c4d5e.json"`,
	} {
		assert.Equal(t, text, Hide(text))
	}
}

func TestAVariablesValueIsHiddenInEveryForm(t *testing.T) {
	t.Setenv("SEARCH_KEY", `made/up+"value"`)
	t.Setenv("DATABASE_URL", "postgres://app:long%2Fphrase1@db/x")
	t.Setenv("DB_PASSWORD", "otter9")
	assert.Equal(t, "as $DB_PASSWORD, not potter9", Hide("as otter9, not potter9"))
	t.Setenv("WIKI_PASSWORD", "threeottersup")
	assert.Equal(t, "as $WIKI_PASSWORD", Hide("as threeottersup"))
	assert.Equal(t, "as otter9", HideInData("as otter9"))
	t.Setenv("ANYTHING", "gsk_"+body)
	assert.Equal(t, `a $SEARCH_KEY b $SEARCH_KEY c $SEARCH_KEY`, Hide(`a made/up+"value" b made/up+\"value\" c made%2Fup%2B%22value%22`))
	assert.Equal(t, "wrong: [secret], x[secret]", Hide("wrong: long/phrase1, xgsk_"+body))
	assert.Equal(t, "a *************** b", Blank(`a made/up+"value" b`))
	assert.Equal(t, "$SEARCH_KEY password=hunter2", HideInData(`made/up+"value" password=hunter2`))
}

func TestSettingsLoseOnlyTheirSecrets(t *testing.T) {
	const config = `{"api_key": "%", "password": "%", "token": "%", "search_key": "%", "headers": {"Authorization": "%"}, "url": "http://h/s/%/mcp?key=%&v=2",
		"command": ["server", "--token", "%", "--port", "8000", "--api-key=%"], "max_tokens": 12345678, "tokenizer": "org/tokenizer-v2", "secret": "banana",
		"answer_key": "ground_truth", "stop_token": "END_OF_TURN", "api_key_env": "NAMED", "model_env": "MODEL", "credentials": "keys/account.json"}`
	filled := config
	for _, value := range []string{"first-made-up", "tiger", "second-made-up", "x7Kq92mfA1", "Bearer third-made-up", body, "fourth-made-up", "fifth-made-up", "sixth-made-up"} {
		filled = strings.Replace(filled, "%", value, 1)
	}
	var settings any
	decoder := json.NewDecoder(strings.NewReader(filled))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&settings))
	hidden, err := json.Marshal(HideSetting("", settings))
	require.NoError(t, err)
	assert.JSONEq(t, strings.ReplaceAll(config, "%", Mark), string(hidden))

	t.Setenv("NAMED", "seventh-made-up")
	t.Setenv("MODEL", "org/a-model-of-7B")
	LearnSettings(settings)
	assert.Equal(t, "[secret] [secret] [secret] $NAMED org/a-model-of-7B, a tiger, {'password': '[secret]'}",
		Hide("first-made-up third-made-up fourth-made-up seventh-made-up org/a-model-of-7B, a tiger, {'password': 'tiger'}"))
}

func TestJSONStaysJSON(t *testing.T) {
	const text = `{"a": "x\u0026key=%", "n": 1.50, "api_key": "%", "b": ["\u00e9\"", "\n%"], "password": {"type": "string"}}` + "\n" + `{"torn": "%`
	assert.Equal(t, strings.NewReplacer("%", Mark, `\u0026`, "&").Replace(text), HideJSON(strings.ReplaceAll(text, "%", "sk-"+body)))
	const hashes = `{"auth.py": "9f86d081884c7d659a2feaa0c55ad015", "key": "9f86d081884c7d659a2feaa0c55ad015"}`
	assert.Equal(t, hashes, HideJSON(hashes))
	assert.Equal(t, `{"Authorization":"[secret]","q":"a%20[secret]"}`, HideJSON(`{"Authorization":"Token 0a1b2c3d4e5f","q":"a%20ghp_0a1b2c3d4e5f6a7b8c"}`))
	assert.Equal(t, `{"api_key":"[secret]"}`, HideJSON(`{"api_key":"under-its-name"}`))
}

func TestAStreamIsCleanHoweverItIsCut(t *testing.T) {
	var out strings.Builder
	changed, err := Copy(&out, iotest.OneByteReader(strings.NewReader("a\nkey "+pemKey(t)+"b sk-"+body)), Hide)
	require.NoError(t, err)
	assert.True(t, changed)
	assert.Equal(t, "a\nkey [secret]\nb [secret]", out.String())
}

func TestCredentialFilesAreKnownByNameOrContent(t *testing.T) {
	dir := t.TempDir()
	is := func(name, text string) bool {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return IsCredentialFile(filepath.Join(dir, name))
	}
	account, err := json.Marshal(map[string]string{"type": "service_account", "private_key": pemKey(t), "note": strings.Repeat("words ", 200)})
	require.NoError(t, err)
	for name, text := range map[string]string{
		"service-account.json": "", "serviceAccountKey.json": "", "client_secret_12.apps.json": "", "token.txt": "eighth-made-up\n", ".env.local": "A_TOKEN='ninth-made-up'",
		"project-4f2a.json": string(account), "openai.txt": "sk-" + body, "keys.yaml": "search:\n  api_key: " + body,
	} {
		assert.True(t, is(name, text), name)
		LearnFile(filepath.Join(dir, name))
	}
	assert.Equal(t, "[secret] $A_TOKEN [secret]", Hide("eighth-made-up ninth-made-up "+strings.Split(pemKey(t), "\n")[1]))
	for name, text := range map[string]string{
		"answer_key.json": `{"1": "B"}`, "tokens.txt": "a\nb", "secret.txt": "banana", "service_account.py": "", "tokenizer_config.json": `{"eos_token": "</s>"}`,
		"rotating-api-keys.txt": "Open the settings of your account first.\nThen press the button that says so.\n",
		"settings.yaml":         "api_key: " + body + "\n" + strings.Repeat("rubric: be kind\n", 20),
	} {
		assert.False(t, is(name, text), name)
	}
}

func FuzzHidingKeepsJSONValid(f *testing.F) {
	for _, seed := range []string{`?key=a1b2c3&code=`, `--token "`, `password: \"a1b2c3d4\`, "://a:b@", "-----BEGIN PRIVATE KEY-----\n" + body, `\nsk-` + body} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		assert.Len(t, Blank(text), len(text))
		encoded, err := json.Marshal(map[string]any{text: []string{Hide(text), HideJSON(text)}, "api_key": text})
		require.NoError(t, err)
		assert.True(t, json.Valid([]byte(HideJSON(string(encoded)))))
	})
}

func BenchmarkHideJSON(b *testing.B) {
	text := strings.Repeat(`{"role":"assistant","content":"Step 1: x = 48 / 2, so Natalia sold 24 clips in May.\nThe key fact: 48 + 24 = 72."}`+"\n", 1000)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		HideJSON(text)
	}
}
