package benchmax

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"hone/internal/secret"
)

// checkSecrets checks that each variable named by a key ending in _env is set, and has their values hidden.
func checkSecrets(o Options) error {
	secret.LearnSettings(o.Args)
	var problems []error
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				walk(path+"."+key, inner)
			}
		case []any:
			for i, inner := range value {
				walk(fmt.Sprintf("%s[%d]", path, i), inner)
			}
		case string:
			if strings.HasSuffix(path, "_env") && os.Getenv(value) == "" { // the name goes unquoted, in case it is the key itself
				problems = append(problems, fmt.Errorf("%s must name an environment variable that is set", path))
			}
		}
	}
	walk("env.args", o.Args)
	for key, variable := range o.Credentials {
		if !strings.HasSuffix(key, "_env") {
			problems = append(problems, fmt.Errorf("env.credentials.%s must be %[1]s_env, and name an environment variable", key))
		}
		walk("env.credentials."+key, variable)
		secret.Learn(variable, os.Getenv(variable))
	}
	return errors.Join(problems...)
}

type redacted struct {
	error
	text string
}

func (r redacted) Error() string { return r.text }
func (r redacted) Unwrap() error { return r.error }

// redact hides the secrets in an error from Python, since it will be stored.
func (d *Driver) redact(err error) error { return redacted{err, secret.Hide(err.Error())} }
