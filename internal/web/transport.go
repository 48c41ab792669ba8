package web

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync"

	"golang.org/x/net/http/httpproxy"

	"hone/internal/textfile"
)

// Transport carries every HTTP request that may leave this machine. Beside Go's own variables
// for proxies and certificates, it honours those that a site has set for curl and Python.
var Transport http.RoundTripper = transport{}

var caVariables = []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}

type transport struct{}

func (transport) RoundTrip(request *http.Request) (*http.Response, error) {
	t, _ := configured()
	return send(t, request)
}

func send(t *http.Transport, request *http.Request) (*http.Response, error) {
	_, unusable := configured()
	response, err := t.RoundTrip(request)
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		err = fmt.Errorf("%w; %w", err, cmp.Or(unusable, errors.New("to trust a private CA, set SSL_CERT_FILE to its PEM file")))
	}
	return response, err
}

// configured also returns what is wrong with a CA file, which matters only once a server is not trusted.
var configured = sync.OnceValues(func() (*http.Transport, error) {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.MaxIdleConnsPerHost = 64 // a step's rollouts call one server at once

	proxies, all := httpproxy.FromEnvironment(), cmp.Or(os.Getenv("ALL_PROXY"), os.Getenv("all_proxy"))
	proxies.HTTPProxy, proxies.HTTPSProxy = cmp.Or(proxies.HTTPProxy, all), cmp.Or(proxies.HTTPSProxy, all)
	proxyFor := proxies.ProxyFunc()
	t.Proxy = func(request *http.Request) (*url.URL, error) { return proxyFor(request.URL) }
	t.OnProxyConnectResponse = func(_ context.Context, proxy *url.URL, _ *http.Request, response *http.Response) error {
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("the proxy %s answered %d %s; check HTTPS_PROXY and NO_PROXY", proxy.Host, response.StatusCode, http.StatusText(response.StatusCode))
		}
		return nil
	}

	roots, err := trustedRoots()
	t.TLSClientConfig = &tls.Config{RootCAs: roots}
	return t, err
})

// trustedRoots returns the system's authorities and those in the named files, or nil for the system's alone.
func trustedRoots() (roots *x509.CertPool, unusable error) {
	var seen []string
	for _, variable := range caVariables {
		path := os.Getenv(variable)
		if path == "" || slices.Contains(seen, path) {
			continue
		}
		seen = append(seen, path)
		if roots == nil {
			system, _ := x509.SystemCertPool() // a machine may have none
			roots = cmp.Or(system, x509.NewCertPool())
		}
		if raw, err := os.ReadFile(path); err != nil {
			unusable = fmt.Errorf("%s cannot be read: %w", variable, err)
		} else if text, bad := textfile.Decode(raw); bad != nil {
			unusable = fmt.Errorf("%s names %s: %w", variable, path, bad)
		} else if !roots.AppendCertsFromPEM(text) {
			unusable = fmt.Errorf("%s names %s, which holds no PEM certificate", variable, path)
		}
	}
	return roots, unusable
}

// StayOnHost is a client's CheckRedirect. It follows no redirect that would hand a key to another server,
// drop a request's body, or send it where it has been.
func StayOnHost(next *http.Request, via []*http.Request) error {
	if first := via[0]; len(via) > 5 || next.URL.Host != first.URL.Host || next.URL.Scheme != first.URL.Scheme || next.Method != first.Method {
		return http.ErrUseLastResponse
	}
	if slices.ContainsFunc(via, func(r *http.Request) bool { return r.URL.String() == next.URL.String() }) {
		return http.ErrUseLastResponse
	}
	return nil
}
