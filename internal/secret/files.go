package secret

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// largestFile bounds the files that are read for their secrets. A larger one is data.
const largestFile = 256 << 10

var (
	codeTypes     = []string{".py", ".sh", ".js", ".mjs", ".cjs", ".ts"}
	settingsTypes = []string{"", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties", ".txt", ".pickle"}
	keyTypes      = []string{".env", ".pem", ".key", ".p8", ".p12", ".pfx", ".ppk", ".jks", ".keystore"}

	// credentialName matches a file of settings, without its type.
	credentialName = regexp.MustCompile(`(?:^|[._-])(?:credentials?|creds|secrets|service[_-]?account(?:key)?|client[_-]secret|adminsdk|api[_-]?keys?|` +
		`(?:access|auth|api|refresh)[_-]token|kubeconfig)(?:$|[._-])|^(?:token|kaggle|id_(?:rsa|dsa|ecdsa|ed25519))$`)
	credentialDotfile = regexp.MustCompile(`^\.(?:env(?:$|\.|rc$)|netrc$|pgpass$|npmrc$|pypirc$|git-credentials$)`)
	oauthField        = regexp.MustCompile(`"(?:client_secret|refresh_token|private_key)"\s*:\s*"[^"]`)
)

func fileType(path string) string { return strings.ToLower(filepath.Ext(path)) }

// HasCredentialName reports whether a file is called as a file of keys is.
func HasCredentialName(path string) bool {
	name := strings.ToLower(filepath.Base(path))
	return credentialDotfile.MatchString(name) || slices.Contains(keyTypes, fileType(name)) ||
		slices.Contains(settingsTypes, fileType(name)) && credentialName.MatchString(strings.TrimSuffix(name, fileType(name)))
}

// IsCredentialFile reports whether a file is there to hold keys: by its name, or because it has little else in it.
func IsCredentialFile(path string) bool {
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return false
	} else if HasCredentialName(path) {
		return !isArticle(path)
	} else if info.Size() > 16<<10 || !slices.Contains(settingsTypes, fileType(path)) {
		return false
	}
	text := readSmall(path)
	rest := strings.ReplaceAll(Hide(text), Mark, "")
	return rest != text && (len(rest) < len(text)*2/3 || len(rest) < 64 || privateKey.MatchString(text) || oauthField.MatchString(text))
}

var sentence = regexp.MustCompile(`(?:\pL+,? ){5}\pL+\.\s`)

// isArticle reports whether a text such as rotating-api-keys.txt is only about keys.
func isArticle(path string) bool {
	text := readSmall(path)
	return fileType(path) == ".txt" && len(sentence.FindAllString(text, 2)) == 2 && Hide(text) == text
}

// IsSource reports whether a file is code or settings, where what is called a secret is one, and not data.
func IsSource(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() <= largestFile &&
		(slices.Contains(codeTypes, fileType(path)) || slices.Contains(settingsTypes, fileType(path)) || HasCredentialName(path))
}

// LearnFile learns the secrets in a file of code or settings, and passes over any other.
func LearnFile(path string) {
	found := known{}
	found.addFile(path)
	learn(found)
}

func (k known) addFile(path string) {
	if !IsSource(path) {
		return
	}
	text := readSmall(path)
	if k.addText(text); !HasCredentialName(path) {
		return
	}
	if words := strings.Fields(text); len(words) == 1 && !strings.ContainsAny(text, `="{`) && !isStandIn(words[0]) {
		k.add(words[0], Mark)
	}
	for line := range strings.Lines(text) { // as in .env
		if name, value, ok := strings.Cut(strings.TrimPrefix(line, "export "), "="); ok && !strings.Contains(value, "/") {
			name = strings.TrimSpace(name)
			k.addVariable(name, strings.Trim(value, "\"' \r\n"), hintOf(name))
		}
	}
}

var readsVariable = regexp.MustCompile(`(?:\benviron(?:\.get)?|\bgetenv)[\[(]["'](\w+)["']|\bprocess\.env\.(\w+)`)

// VariablesIn returns the variables with a secret's name that a file of code reads.
func VariablesIn(path string) (variables []string) {
	for _, match := range readsVariable.FindAllStringSubmatch(readSmall(path), -1) {
		if name := match[1] + match[2]; hintOf(name) >= likely {
			variables = append(variables, name)
		}
	}
	return variables
}

func readSmall(path string) string {
	if !IsSource(path) {
		return ""
	}
	text, _ := os.ReadFile(path) // what cannot be read cannot be printed or copied either
	return string(text)
}
