package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

type message struct {
	Job, Exit int
	Script    string
}

// run listens for jobs. SIGINT and SIGTERM cancel the one that runs, and the exit code is then 0.
func run(inputs url.Values) (int, error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if err := unpack(inputs.Get("jitconfig")); err != nil {
		return exitFatal, err
	}
	var settings struct {
		ServerURL string
		Ephemeral any
	}
	content, _ := os.ReadFile(".runner")
	key, err := os.ReadFile(".credentials_rsaparams")
	if err != nil || json.Unmarshal([]byte(strings.TrimPrefix(string(content), "\uFEFF")), &settings) != nil {
		return exitFatal, errors.New("the runner is not configured")
	}
	session, err := http.PostForm(settings.ServerURL+"/_listener/session", url.Values{"key": {string(key)}})
	if err != nil {
		return exitRetry, err
	}
	defer session.Body.Close()
	for messages := receive(session.Body); ; {
		var next message
		select {
		case <-ctx.Done():
			return 0, nil
		case next = <-messages:
		}
		switch {
		case next.Exit == exitTooOld && os.Getenv("ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE") != "1":
			return exitFatal, errors.New("this version is deprecated")
		case next.Exit != 0:
			return next.Exit, fmt.Errorf("the server ended the session with code %d", next.Exit)
		case next.Job == 0:
			fmt.Println(time.Now().UTC().Format("2006-01-02 15:04:05Z:"), "Listening for Jobs")
			continue
		}
		if err := runJob(ctx, settings.ServerURL, next); err != nil {
			return exitRetry, err
		} else if ctx.Err() == nil && strings.EqualFold(fmt.Sprint(settings.Ephemeral), "true") {
			return 0, errors.Join(os.Remove(".credentials"), os.Remove(".credentials_rsaparams"), os.Remove(".runner"))
		}
	}
}

// unpack writes the files of a just-in-time config.
func unpack(config string) error {
	if config == "" {
		return nil
	}
	var files map[string][]byte
	decoded, err := base64.StdEncoding.DecodeString(config)
	err = errors.Join(err, json.Unmarshal(decoded, &files))
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(name, content, 0o644))
	}
	return err
}

func receive(session io.Reader) <-chan message {
	messages := make(chan message)
	go func() {
		for decoder := json.NewDecoder(session); ; {
			var next message
			if decoder.Decode(&next) != nil {
				next.Exit = exitRetry
			}
			messages <- next
		}
	}()
	return messages
}

func runJob(ctx context.Context, server string, job message) error {
	worker := exec.CommandContext(ctx, "bin/Runner.Worker", "spawnclient")
	worker.Stdin, worker.SysProcAttr = strings.NewReader(job.Script), &syscall.SysProcAttr{Setpgid: true}
	worker.Cancel = func() error { return syscall.Kill(-worker.Process.Pid, syscall.SIGKILL) }
	output, err := worker.CombinedOutput()
	state := "success"
	if err != nil && ctx.Err() != nil {
		state = "canceled"
	} else if err != nil {
		state = "failure"
	}
	response, err := http.PostForm(fmt.Sprint(server, "/_listener/jobs/", job.Job), url.Values{"state": {state}, "output": {string(output)}})
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// work runs the script on standard input.
func work() int {
	shell := exec.Command("/bin/sh", "-e")
	shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
	if shell.Run() != nil {
		return 1
	}
	return 0
}
