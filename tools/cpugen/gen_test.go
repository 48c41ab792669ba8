package main

import (
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCommittedFilesAreFresh(t *testing.T) {
	files, err := generate()
	require.NoError(t, err)
	for name, want := range files {
		got, err := os.ReadFile(filepath.Join("../../kernels/cpu", name))
		require.NoError(t, err)
		assert.True(t, string(got) == want, "%s is stale; run go generate", name)
	}
}

func TestObjdumpReadsHandEncodedBytesAsTheirComments(t *testing.T) {
	if formats, _ := exec.Command("objdump", "-i").Output(); !strings.Contains(string(formats), "x86-64") {
		t.Skip("no objdump for x86-64")
	}
	files, err := generate()
	require.NoError(t, err)
	source := files["avx512_amd64.s"]
	for _, byHand := range []string{"../../kernels/cpu/amx_amd64.s", "../../bench/probe_amx_amd64.s"} {
		text, err := os.ReadFile(byHand)
		require.NoError(t, err)
		source += string(text)
	}
	var code []byte
	var want []string
	for _, line := range regexp.MustCompile(`(BYTE .*) // (.*)`).FindAllStringSubmatch(source, -1) {
		bytes, err := hex.DecodeString(strings.NewReplacer("BYTE $0x", "", "; ", "").Replace(line[1]))
		require.NoError(t, err)
		code, want = append(code, bytes...), append(want, line[2])
	}
	require.NotEmpty(t, want)

	path := filepath.Join(t.TempDir(), "code")
	require.NoError(t, os.WriteFile(path, code, 0o600))
	listing, err := exec.Command("objdump", "-D", "-b", "binary", "-m", "i386:x86-64", "--no-show-raw-insn", path).Output()
	require.NoError(t, err)
	var got []string
	for _, line := range regexp.MustCompile(`(?m)^ *[0-9a-f]+:\t(\S+) *(.*)$`).FindAllStringSubmatch(string(listing), -1) {
		got = append(got, strings.TrimSpace(line[1]+" "+line[2]))
	}
	assert.Equal(t, want, got)
}
