package runners

import (
	"crypto/sha256"
	"fmt"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/secrets"
)

const (
	// gitlabKind names the records in the state directory.
	gitlabKind = "gitlab-runner"
	// admissionKind names those in the run directory: each says that in this boot a runner's
	// dependencies have passed, and which token was verified.
	admissionKind = "gitlab-runner-admitted"
)

// credential is an authentication token and what is known of it.
type credential struct {
	ID         int64     `json:"id,omitzero"`
	Token      string    `json:"token,omitzero"`
	ObtainedAt time.Time `json:"obtained_at,omitzero"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"`
}

func (c credential) secret() secrets.Value { return secrets.New(c.Token) }

// gitlabRecord is what the agent remembers of one runner across boots. Origin, Options, InUse,
// Replaced and Stored are keyed hashes.
type gitlabRecord struct {
	// Instance is the VM that made the record. On any other, the record came with a disk image.
	Instance string `json:"instance"`
	URL      string `json:"url"`
	// ConfigPath and Name locate the runner's table, and Globals are the top-level keys that it set.
	ConfigPath string   `json:"config_path"`
	Name       string   `json:"name"`
	Globals    []string `json:"globals,omitzero"`

	// Origin is where the token comes from, and Options is what was last sent to the server.
	Origin  string `json:"origin"`
	Options string `json:"options,omitzero"`

	// Kept has no token while the config's own is in use.
	Kept credential `json:"kept,omitzero"`
	// Rotated is a token that turned up in config.toml and has not been verified yet.
	Rotated credential `json:"rotated,omitzero"`
	// InUse and Replaced are the tokens that may be in config.toml without any rotation.
	InUse    string `json:"in_use,omitzero"`
	Replaced string `json:"replaced,omitzero"`
	Stored   string `json:"stored,omitzero"`
	// Owned means that this VM created the runner, and that no other can have its token.
	Owned bool `json:"owned,omitzero"`

	// Unanswered is a creation that GitLab may have carried out.
	Unanswered *attempt `json:"unanswered,omitzero"`
	// Retired are runners that this VM owns and no longer uses, until they are deleted.
	Retired []retired `json:"retired,omitzero"`
}

type attempt struct {
	Mark        string `json:"mark"`
	Description string `json:"description"`
}

type retired struct {
	URL     string     `json:"url"`
	Kept    credential `json:"kept"`
	Rotated credential `json:"rotated,omitzero"`
}

type admission struct {
	Verified string `json:"verified"`
}

func loadGitLabRecord(task *bootstrap.Task, name string) (r gitlabRecord, found bool, err error) {
	found, err = task.State.Load(gitlabKind, name, &r)
	task.Redactor.Add(r.Kept.secret())
	task.Redactor.Add(r.Rotated.secret())
	return r, found, err
}

// siblingsOf returns the records of the other runners in a config.toml, by entry.
func siblingsOf(task *bootstrap.Task, name, configPath string) (map[string]*gitlabRecord, error) {
	names, err := task.State.Names(gitlabKind)
	siblings := map[string]*gitlabRecord{}
	for _, other := range names {
		if record, _, err := loadGitLabRecord(task, other); err != nil {
			return nil, err
		} else if other != name && record.ConfigPath == configPath {
			siblings[other] = &record
		}
	}
	return siblings, err
}

func (r *gitlabRecord) save(task *bootstrap.Task, name string) error {
	if task.DryRun {
		return nil
	}
	return task.State.Save(gitlabKind, name, r)
}

// noteRotation takes note of a token that gitlab-runner has put into the file, and reports whether that is news.
func (r *gitlabRecord) noteRotation(task *bootstrap.Task, file *configFile) bool {
	found := file.credential(r.Name)
	task.Redactor.Add(found.secret())
	sum := task.Hasher.Sum(found.Token)
	if found.Token == "" || found.Token == r.Rotated.Token || r.InUse == "" || sum == r.InUse || sum == r.Replaced || r.isStranger(found) {
		return false
	}
	r.Rotated = found
	return true
}

// isStranger reports a token of another runner, which no rotation gives and which is not this VM's to delete.
func (r *gitlabRecord) isStranger(token credential) bool {
	return token.ID != 0 && r.Kept.ID != 0 && token.ID != r.Kept.ID
}

// latest is the newest token that is known without the config.
func (r *gitlabRecord) latest(inFile credential) credential {
	switch {
	case r.Rotated.Token != "":
		return r.Rotated
	case r.Kept.Token != "":
		return r.Kept
	}
	return inFile
}

// systemID is this VM's name among the machines that share a runner. gitlab-runner would derive one
// from the machine id, which images often have in common.
func systemID(instance string) string {
	return fmt.Sprintf("s_%.6x", sha256.Sum256([]byte(instance)))
}
