package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
)

type runner struct {
	URL             string    `toml:"url"`
	Token           string    `toml:"token"`
	Executor        string    `toml:"executor"`
	TokenObtainedAt time.Time `toml:"token_obtained_at"`
	TokenExpiresAt  time.Time `toml:"token_expires_at"`
}

// rotationIsDue holds from 75% of the token's life.
func (r runner) rotationIsDue() bool {
	if r.TokenExpiresAt.IsZero() || os.Getenv("FF_DISABLE_AUTOMATIC_TOKEN_ROTATION") == "true" {
		return false
	}
	return r.TokenObtainedAt.IsZero() || time.Since(r.TokenObtainedAt) >= r.TokenExpiresAt.Sub(r.TokenObtainedAt)/4*3
}

type config struct {
	Concurrent int64    `toml:"concurrent"`
	Runners    []runner `toml:"runners"`

	path     string
	modified time.Time
	whole    map[string]any
}

// load keeps the old config when the file cannot be read.
func (c *config) load() error {
	info, err := os.Stat(c.path)
	if err != nil {
		return err
	}
	c.modified = info.ModTime()
	text, err := os.ReadFile(c.path)
	loaded := config{Concurrent: 1, path: c.path, modified: c.modified}
	if err := errors.Join(err, toml.Unmarshal(text, &loaded), toml.Unmarshal(text, &loaded.whole)); err != nil {
		return err
	}
	if loaded.Concurrent < 1 {
		log.Fatal("concurrent is less than 1")
	}
	*c = loaded
	log.Printf("configuration loaded: runners=%d concurrent=%d", len(c.Runners), c.Concurrent)
	return nil
}

func (c *config) isNewerOnDisk() bool {
	info, err := os.Stat(c.path)
	return err == nil && info.ModTime().After(c.modified)
}

// saveToken rewrites the whole file in place and loses its comments, as the real runner does.
func (c *config) saveToken(index int, token string, expiresAt time.Time) error {
	table := c.whole["runners"].([]any)[index].(map[string]any)
	table["token"], table["token_obtained_at"], table["token_expires_at"] = token, time.Now().UTC(), expiresAt
	text, err := toml.Marshal(c.whole)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(c.path, text, 0o600), c.load())
}

// systemID reads the id beside the config, or derives one from the machine id and saves it.
func systemID(configPath string) (string, error) {
	path := filepath.Join(filepath.Dir(configPath), ".runner_system_id")
	saved, _ := os.ReadFile(path)
	if id := strings.TrimSpace(string(saved)); regexp.MustCompile(`^[sr]_[0-9a-zA-Z]{12}$`).MatchString(id) {
		return id, nil
	}
	machineID, _ := os.ReadFile("/etc/machine-id")
	mac := hmac.New(sha256.New, []byte(strings.TrimSpace(string(machineID))))
	mac.Write([]byte("gitlab-runner"))
	id := fmt.Sprintf("s_%.6x", mac.Sum(nil))
	return id, os.WriteFile(path, []byte(id), 0o600)
}
