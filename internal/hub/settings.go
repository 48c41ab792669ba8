package hub

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"hone/internal/textfile"
	"hone/internal/usage"
)

// settings are the environment variables of huggingface_hub that apply.
type settings struct {
	endpoint  *url.URL
	cacheRoot string
	token     string
	offline   bool
	// statTimeout bounds a request for metadata, and stallTimeout a download that gets no bytes.
	statTimeout, stallTimeout time.Duration
}

func readSettings() (settings, error) {
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return settings{}, usage.Errorf("HF_ENDPOINT must be an address such as https://huggingface.co")
	}
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	root, err := absolute(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")))
	if err != nil {
		return settings{}, usage.Errorf("there is no folder for the model cache; set HF_HOME: %w", err)
	}
	return settings{
		endpoint:     endpoint,
		cacheRoot:    root,
		token:        readToken(home),
		offline:      isSet("HF_HUB_OFFLINE") || isSet("TRANSFORMERS_OFFLINE"),
		statTimeout:  seconds("HF_HUB_ETAG_TIMEOUT", 10),
		stallTimeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30),
	}, nil
}

// CacheDir returns the folder into which models are fetched.
func CacheDir() (string, error) {
	s, err := readSettings()
	return s.cacheRoot, err
}

func readToken(home string) string {
	if isSet("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		return ""
	}
	token := cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))
	if path, err := absolute(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))); token == "" && err == nil {
		data, _ := textfile.Read(path) // public models need none
		token = string(data)
	}
	return strings.TrimSpace(token)
}

// absolute also expands a leading ~.
func absolute(path string) (string, error) {
	if rest, ok := strings.CutPrefix(filepath.ToSlash(path)+"/", "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	return filepath.Abs(path)
}

func isSet(name string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(name)))
}

func seconds(name string, fallback float64) time.Duration {
	const day = 24 * 60 * 60
	value, err := strconv.ParseFloat(os.Getenv(name), 64)
	if err != nil || !(value > 0) {
		value = fallback
	}
	return time.Duration(min(value, day) * float64(time.Second))
}
