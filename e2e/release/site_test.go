package release

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

// greeting is each service's answer, as an error, which shows that a client got through.
const greeting = "greetings from the site"

// A site has services under hone.test, which only its proxy can find, with certificates from its own CA.
type site struct {
	proxy, caFile string
	tls           *tls.Config

	mu    sync.Mutex
	asked map[string]bool // the hosts that the proxy was asked for
	heard map[string]bool // those whose service got a request
}

func newSite(t *testing.T) *site {
	s := &site{asked: map[string]bool{}, heard: map[string]bool{}}
	s.issue(t)
	services := httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	services.TLS, services.Config.ErrorLog = s.tls, log.New(io.Discard, "", 0)
	services.StartTLS()
	t.Cleanup(services.Close)

	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.note(s.asked, r)
		if r.Header.Get("Proxy-Authorization") != "Basic bWU6cGFzc3dvcmQ=" {
			w.WriteHeader(http.StatusProxyAuthRequired)
		} else if r.Method == http.MethodConnect {
			tunnel(w, services.Listener.Addr().String())
		} else {
			s.serve(w, r)
		}
	}))
	t.Cleanup(proxy.Close)
	s.proxy = "http://me:password@" + proxy.Listener.Addr().String()
	return s
}

func (s *site) issue(t *testing.T) {
	public, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	ca := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	ca.Subject.CommonName = "the site's CA"
	leaf := &x509.Certificate{SerialNumber: big.NewInt(2), NotAfter: ca.NotAfter, DNSNames: []string{"*.hone.test"}, IPAddresses: []net.IP{{127, 0, 0, 1}}}
	root, err := x509.CreateCertificate(nil, ca, ca, public, key)
	require.NoError(t, err)
	signed, err := x509.CreateCertificate(nil, leaf, ca, public, key)
	require.NoError(t, err)
	s.tls = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{signed}, PrivateKey: key}}}
	s.caFile = filepath.Join(honetest.WriteFiles(t, t.TempDir(), map[string]string{"ca.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root}))}), "ca.pem")
}

func tunnel(w http.ResponseWriter, address string) {
	service, err := net.Dial("tcp", address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = service.Close() }()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close() }()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(client, service) }()
	_, _ = io.Copy(service, client)
}

func (s *site) serve(w http.ResponseWriter, r *http.Request) {
	switch s.note(s.heard, r) {
	case "hub":
		if r.Method == http.MethodGet {
			http.Redirect(w, r, "https://storage.hone.test"+r.URL.Path, http.StatusFound)
			return
		}
		serveModel(w, r)
	case "storage":
		serveModel(w, r)
	case "caller":
		_, _ = io.WriteString(w, `{"choices": [{"finish_reason": "tool_calls", "message": {"role": "assistant",
			"tool_calls": [{"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}]}}]}`)
	default:
		http.Error(w, greeting, http.StatusBadRequest)
	}
}

func (s *site) note(hosts map[string]bool, r *http.Request) (host string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	host = strings.TrimSuffix(strings.TrimSuffix(r.Host, ":443"), ".hone.test")
	hosts[host] = true
	return host
}

// take returns the hosts since the last call.
func (s *site) take() (asked, heard string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.asked)
	defer clear(s.heard)
	return strings.Join(slices.Sorted(maps.Keys(s.asked)), " "), strings.Join(slices.Sorted(maps.Keys(s.heard)), " ")
}
