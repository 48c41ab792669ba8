package release

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

// clients has a command for each kind of HTTP client, what it adds to grpo.toml, and the only hosts that it may contact.
var clients = []struct{ hosts, command, config string }{
	{"hub storage", "pull acme/tiny", ""},
	{"server", "runs list --server https://server.hone.test", ""},
	{"policy", "validate case.toml --base-url https://policy.hone.test/v1 --model m", ""},
	{"rival", "eval case.toml --only rival", "[[eval.model]]\nname = 'rival'\nbase_url = 'https://rival.hone.test/v1'\nmodel = 'm'"},
	{"judge", "validate case.toml", "[[reward]]\nkind = 'judge'\nrubric = 'Good?'\nbase_url = 'https://judge.hone.test/v1'\nmodel = 'm'"},
	{"reward", "validate case.toml", "[[reward]]\nkind = 'http'\nurl = 'https://reward.hone.test'"},
	{"caller tool", "validate case.toml --base-url https://caller.hone.test/v1 --model m",
		"[env]\nmax_turns = 2\n[[tool]]\nname = 'look'\nkind = 'http'\ndescription = 'Looks.'\nurl = 'https://tool.hone.test'\nparameters = {type = 'object'}"},
	{"mcp", "validate case.toml", "[[tool]]\nkind = 'mcp'\nurl = 'https://mcp.hone.test'"},
	{"chroma", "data search case.toml x", "[corpus]\nkind = 'chroma'\nurl = 'https://chroma.hone.test'\ncollection = 'c'" + embedder},
	{"pinecone", "data search case.toml x", "[corpus]\nkind = 'pinecone'\nurl = 'https://pinecone.hone.test'\napi_key_env = 'KEY'" + embedder},
	{"turbopuffer", "data search case.toml x", "[corpus]\nkind = 'turbopuffer'\nurl = 'https://turbopuffer.hone.test'\nnamespace = 'n'\napi_key_env = 'KEY'"},
	{"writer", "data questions case.toml -o OUT", "[corpus]\npath = 'handbook'\n[questions]\ncount = 1\nmix = {single_hop = 1}\nbase_url = 'https://writer.hone.test/v1'\nmodel = 'm'"},
	{"braintrust", "data traces --from braintrust project --url https://braintrust.hone.test --as sft -o OUT", ""},
	{"langfuse", "data traces --from langfuse https://langfuse.hone.test --as sft -o OUT", ""},
	{"langsmith", "data traces --from langsmith project --url https://langsmith.hone.test --as sft -o OUT", ""},
	{"engine", "export grpo --verify https://engine.hone.test/v1", ""},
}

const embedder = "\nembedding_base_url = 'https://embedder.hone.test/v1'\nembedding_model = 'm'"

func TestBehindAProxyWithAPrivateCA(t *testing.T) {
	if !isolate(t) {
		return
	}
	s, u := newSite(t), newUser(t)
	for _, name := range []string{"KEY", "HONE_TOKEN", "BRAINTRUST_API_KEY", "LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY", "LANGSMITH_API_KEY"} {
		u = u.with(name + "=a-key-for-this-test")
	}
	u.writeProject()
	honetest.WriteFiles(t, u.Dir, map[string]string{"handbook/one.md": strings.Repeat("Helmets come in five sizes, and bells are made of brass. ", 12)})
	require.NoError(t, os.Symlink(filepath.Join(shelf, "model"), filepath.Join(u.Dir, "tiny")))
	u.ask("train grpo.toml")

	proxies := []string{"HTTPS_PROXY=" + s.proxy, "https_proxy=" + s.proxy, "ALL_PROXY=" + s.proxy}
	trusts := []string{"SSL_CERT_FILE=" + s.caFile, "SSL_CERT_DIR=" + filepath.Dir(s.caFile), "REQUESTS_CA_BUNDLE=" + s.caFile, "CURL_CA_BUNDLE=" + s.caFile}
	for i, c := range clients {
		honetest.WriteFiles(t, u.Dir, map[string]string{"case.toml": grpoConfig + c.config})
		proxied, command := u.with(proxies[i%len(proxies)]), strings.Replace(c.command, "OUT", c.hosts, 1)
		out, _ := proxied.try(command)
		_, heard := s.take()
		assert.Empty(t, heard, "%s without the CA", c.hosts)
		assert.Contains(t, out, "set SSL_CERT_FILE", c.hosts)

		out, _ = proxied.with(trusts[i%len(trusts)]).try(command)
		asked, heard := s.take()
		assert.Equal(t, c.hosts, asked, out)
		assert.Equal(t, c.hosts, heard, out)
	}

	const list = "runs list --server https://server.hone.test"
	u.with("HTTP_PROXY=" + s.proxy).try(strings.Replace(list, "https", "http", 1))
	_, heard := s.take()
	assert.Equal(t, "server", heard)
	out, _ := u.with(strings.Replace(proxies[0], "password", "mistaken", 1)).try(list)
	assert.Contains(t, out, "answered 407 Proxy Authentication Required")
	assert.NotContains(t, out, "mistaken")
	out, _ = u.with(proxies[0], "REQUESTS_CA_BUNDLE=absent.pem").try(list)
	assert.Contains(t, out, "REQUESTS_CA_BUNDLE cannot be read")

	honetest.WriteFiles(t, u.Dir, map[string]string{"case.toml": grpoConfig + "[corpus]\nkind = 'postgres'\nurl_env = 'DATABASE'\ntable = 't'"})
	database := u.with("DATABASE=postgres://me@"+s.postgres(t)+"/d?sslmode=verify-full", proxies[2])
	out, _ = database.try("data search case.toml x")
	assert.Contains(t, out, "unknown authority")
	for _, trust := range []string{trusts[0], "PGSSLROOTCERT=" + s.caFile} {
		out, _ = database.with(trust).try("data search case.toml x")
		assert.Contains(t, out, greeting, trust)
	}
	assert.Zero(t, attemptsToLeave(t), "no client may go around the proxy")

	s.take()
	u.with(proxies[0], "NO_PROXY=.hone.test").try(list)
	asked, _ := s.take()
	assert.Empty(t, asked)
	assert.Positive(t, attemptsToLeave(t))
}

// postgres returns the address of a stand-in that starts TLS as Postgres does, and then refuses.
func (s *site) postgres(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.ReadFull(conn, make([]byte, 8))
			_, _ = io.WriteString(conn, "S")
			secure := tls.Server(conn, s.tls)
			backend := pgproto3.NewBackend(secure, secure)
			if _, err := backend.ReceiveStartupMessage(); err == nil {
				backend.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "28000", Message: greeting})
				_ = backend.Flush()
			}
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}
