package web

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestACAFileMayStartWithAByteOrderMark(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	path := filepath.Join(t.TempDir(), "ca.pem")
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	require.NoError(t, os.WriteFile(path, append([]byte("\ufeff"), text...), 0o600))
	for _, variable := range caVariables {
		t.Setenv(variable, "")
	}
	t.Setenv("CURL_CA_BUNDLE", path)
	roots, err := trustedRoots()
	require.NoError(t, err)
	_, err = server.Certificate().Verify(x509.VerifyOptions{Roots: roots})
	require.NoError(t, err)
}
