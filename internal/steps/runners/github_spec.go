package runners

import (
	"slices"
	"strings"

	"bootagent/internal/config"
	"bootagent/internal/forge/github"
	"bootagent/internal/host/account"
	"bootagent/internal/host/systemd"
	"bootagent/internal/secrets"
)

// maxGitHubName is the longest name that GitHub gives a runner.
const maxGitHubName = 64

// GitHub is a GitHub Actions runner.
type GitHub struct {
	URL          string        `key:"url" doc:"The repository, organisation or enterprise, as config.sh takes it: https://github.com/example/app."`
	App          *GitHubApp    `key:"app" doc:"A GitHub App, with which the VM creates its runner."`
	AccessToken  secrets.Value `key:"access_token" doc:"A personal access token, with which the VM creates its runner."`
	Registration secrets.Value `key:"registration" doc:"A just-in-time config, or the flags for config.sh, that something else made for this VM."`

	Mode          string   `key:"mode" enum:"persistent,ephemeral,jit" default:"persistent" doc:"persistent takes job after job. ephemeral and jit (just-in-time) take one."`
	Name          string   `key:"name" doc:"The runner's name, which no other VM may use. The default is the instance id and the entry's name."`
	Labels        []string `key:"labels,single" doc:"Labels that jobs can ask for."`
	DefaultLabels bool     `key:"default_labels" default:"true" doc:"False leaves out self-hosted, Linux and the architecture."`
	Group         string   `key:"group" doc:"The name of a runner group of the organisation or enterprise."`
	Work          string   `key:"work" default:"_work" doc:"The directory that jobs run in, absolute or inside directory."`

	Directory  config.Path   `key:"directory,required" doc:"Where the runner's archive is unpacked. Each runner needs its own, which user must own."`
	User       account.Owner `key:"user,required" doc:"The user, or user:group, that the runner and its jobs run as."`
	SelfUpdate bool          `key:"self_update" doc:"True lets the runner update itself, which does not go with unpacking it by downloads."`
	IDTag      string        `key:"id_tag" doc:"The key of an EC2 tag that gets the runner's id. It needs ec2:CreateTags."`
}

// GitHubApp is how a GitHub App signs in.
type GitHubApp struct {
	ID             string        `key:"id,required" doc:"The App's id or client id."`
	Key            secrets.Value `key:"key,required" doc:"The App's private key, in PEM."`
	InstallationID int64         `key:"installation_id" doc:"The App's installation. The default is the one at url."`
}

// Validate checks a GitHub runner.
func (g *GitHub) Validate(c *config.Check) {
	c.OneOf("app", "access_token", "registration")
	if user, _ := g.User.Split(); user == "" {
		c.Failf("user", "must name a user")
	}
	if err := systemd.Command(listenerIn(string(g.Directory))).Err(); err != nil {
		c.Failf("directory", "%v", err)
	}
	if !c.Has("registration") {
		g.validateOwn(c)
		return
	}
	if _, err := github.ParseRegistration(g.Registration); err != nil {
		c.Failf("registration", "%v", err)
	}
	for _, key := range []string{"url", "mode", "name", "labels", "default_labels", "group", "work"} {
		if c.Has(key) {
			c.Failf(key, "has no effect with registration, whose maker decides it")
		}
	}
}

func (g *GitHub) validateOwn(c *config.Check) {
	scope, err := github.ParseScope(g.URL)
	if !c.Has("url") && (c.Has("app") || c.Has("access_token")) {
		c.Failf("", "needs url: the repository, organisation or enterprise")
	} else if c.Has("url") && err != nil {
		c.Failf("url", "%v", err)
	}
	if c.Has("group") && scope.Repository != "" {
		c.Failf("group", "has no effect for a repository; only organisations and enterprises have runner groups")
	}
	if c.Has("access_token") && trimmed(g.AccessToken).IsEmpty() {
		c.Failf("access_token", "is empty; store the token where it is read from")
	}
	if g.App != nil {
		if _, err := github.ParseKey(g.App.Key); err != nil {
			c.Failf("app.key", "%v", err)
		}
	}
	if len(g.Name) > maxGitHubName || strings.ContainsAny(g.Name, `"/:<>\|*?`) {
		c.Failf("name", `must have at most %d characters, and none of "/:<>\|*?`, maxGitHubName)
	}
	if slices.ContainsFunc(g.Labels, func(label string) bool { return strings.Contains(label, ",") }) {
		c.Failf("labels", "must not hold a comma; write a list, as in [gpu, large]")
	}
	if c.Known("labels") && len(g.Labels) == 0 && !g.DefaultLabels {
		c.Failf("default_labels", "cannot be false without labels: no job could ask for the runner")
	}
	if g.Mode == "jit" && c.Has("self_update") {
		c.Failf("self_update", "cannot be chosen for a just-in-time runner; use mode: ephemeral")
	}
}

// credentials reports false if there are none, or if a secret that they need could not be read.
func (g *GitHub) credentials() (github.Credentials, bool) {
	credentials := github.Credentials{Token: trimmed(g.AccessToken)}
	text := credentials.Token.Reveal()
	if g.App != nil {
		credentials.App = &github.App{ID: strings.TrimSpace(g.App.ID), Key: g.App.Key, Installation: g.App.InstallationID}
		text = g.App.ID + g.App.Key.Reveal()
	}
	return credentials, text != "" && !strings.Contains(text, config.Unrendered)
}
