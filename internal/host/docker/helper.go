package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/docker/docker-credential-helpers/credentials"

	"bootagent/internal/host/proc"
	"bootagent/internal/lazyregexp"
	"bootagent/internal/retry"
	"bootagent/internal/secrets"
)

// HelperPrefix, before a helper's name, gives its program.
const HelperPrefix = "docker-credential-"

const helperTimeout = time.Minute

var (
	helperName = lazyregexp.New(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)
	// helperVariable is the part of the agent's environment that tells a helper where and who it is.
	helperVariable = lazyregexp.New(`^(?:HOME|DOCKER_CONFIG|(?i:https?_proxy|no_proxy)|SSL_CERT_\w+|(?:AWS|GCE|GOOGLE|CLOUDSDK)_\w+)=`)
)

// IsHelperName reports whether name can follow HelperPrefix.
func IsHelperName(name string) bool { return helperName().MatchString(name) }

// AskHelper runs a credential helper. The credentials are empty if it has none for the registry.
func AskHelper(ctx context.Context, name, host string, environment ...string) (Credentials, error) {
	if !IsHelperName(name) {
		return Credentials{}, errors.New("a credential helper is named without its path, as in ecr-login")
	}
	limited, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	program := HelperPrefix + name
	command := proc.Command{Args: []string{program, "get"}, Stdin: strings.NewReader(serverAddress(host)), Env: append(helperEnvironment(), environment...)}
	result, err := command.Run(limited)
	if err != nil && credentials.IsErrCredentialsNotFoundMessage(result.Stdout) {
		return Credentials{}, nil
	}
	if err != nil {
		// It may be installed by a step that is still running, or wait for a role itself.
		return Credentials{}, retry.Transient(fmt.Errorf("credential helper: %w", err))
	}
	var answer credentials.Credentials
	if json.Unmarshal([]byte(result.Stdout), &answer) != nil {
		return Credentials{}, fmt.Errorf("%s did not answer with JSON credentials", program)
	}
	return Credentials{Registry: host, Username: answer.Username, Password: secrets.New(answer.Secret)}, nil
}

func helperEnvironment() []string {
	// A system service has no HOME, and helpers keep their cache there.
	environment := []string{"HOME=/root"}
	for _, variable := range os.Environ() {
		if helperVariable().MatchString(variable) {
			environment = append(environment, variable)
		}
	}
	return environment
}
