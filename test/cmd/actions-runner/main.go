// Command actions-runner stands in for GitHub's runner. Installed as bin/Runner.Listener it has the real
// one's commands, variables, files, signals and exit codes, and as bin/Runner.Worker it runs a job.
// It talks to test/standin/github.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

const (
	exitFatal, exitRetry, exitTooOld = 1, 2, 7

	inputPrefix = "ACTIONS_RUNNER_INPUT_"
)

func main() {
	self, err := os.Executable()
	if err == nil && filepath.Base(self) == "Runner.Worker" {
		os.Exit(work())
	}
	if err == nil {
		err = os.Chdir(filepath.Dir(filepath.Dir(self)))
	}
	code := 0
	switch {
	case err != nil:
	case len(os.Args) > 1 && os.Args[1] == "configure":
		err = configure(readInputs())
	case len(os.Args) > 1 && os.Args[1] == "run":
		code, err = run(readInputs())
	default:
		err = errors.New("the commands are configure and run")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = max(code, exitFatal)
	}
	os.Exit(code)
}

// readInputs loads .env, and takes the flags from the variables, which it unsets, and the arguments.
func readInputs() url.Values {
	dotenv, _ := os.ReadFile(".env") // It is optional.
	for line := range strings.Lines(string(dotenv)) {
		if name, value, found := strings.Cut(strings.TrimSuffix(line, "\n"), "="); found {
			_ = os.Setenv(name, value)
		}
	}
	inputs := url.Values{}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		if flag, isInput := strings.CutPrefix(name, inputPrefix); isInput {
			inputs.Set(strings.ToLower(flag), value)
			_ = os.Unsetenv(name)
		}
	}
	flag := ""
	for _, arg := range os.Args[2:] {
		if name, isFlag := strings.CutPrefix(arg, "--"); isFlag {
			flag, arg = name, "true"
		}
		inputs.Set(flag, arg)
	}
	// The real one writes a log too. Tests look here for credentials that came as arguments.
	if log, err := os.OpenFile("arguments.log", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644); err == nil {
		_, _ = fmt.Fprintln(log, os.Args[1:])
		_ = log.Close()
	}
	return inputs
}

func configure(inputs url.Values) error {
	if _, err := os.Stat(".runner"); err == nil {
		return errors.New("cannot configure the runner, because it is already configured")
	}
	address, err := url.Parse(inputs.Get("url"))
	if err != nil || !inputs.Has("unattended") {
		return errors.New("cannot ask for the missing settings without a terminal")
	}
	server := address.Scheme + "://" + address.Host
	response, err := http.PostForm(server+"/_listener/register", inputs)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var answer struct {
		ID           int64
		Key, Message string
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server's status does not indicate success: %d (%s)", response.StatusCode, answer.Message)
	}
	settings, _ := json.Marshal(map[string]any{"agentId": answer.ID, "agentName": inputs.Get("name"), "ephemeral": inputs.Has("ephemeral"), "serverUrl": server})
	return errors.Join(
		os.WriteFile(".credentials_rsaparams", []byte(answer.Key), 0o600),
		os.WriteFile(".credentials", []byte("{}"), 0o644),
		os.WriteFile(".runner", append([]byte("\uFEFF"), settings...), 0o644))
}
