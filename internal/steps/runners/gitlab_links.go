package runners

import (
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/host/systemd"
)

func (r *gitlabRunner) Links(links *bootstrap.Links) {
	unit := gitlabUnit(string(r.spec.ConfigPath))
	links.Provides(bootstrap.Unit(unit))
	links.Watches(config.Path(systemd.UnitPath(unit) + ".d"))
	links.UsesNetwork()
	links.Follows(bootstrap.Packages)
	links.NeedsOwner(r.spec.User)
	if r.setting("executor") == "docker" {
		links.Needs(bootstrap.Docker)
	} else {
		links.Follows(bootstrap.Docker) // A job may call it, and would not survive its restart.
	}
	if links.Watches(r.spec.Binary); r.spec.Binary == "" {
		links.Watches("/usr/local/bin/" + gitlabProgram)
		links.Watches("/usr/bin/" + gitlabProgram)
	}
	links.Reads(r.spec.ConfigPath)
	links.Reads(r.spec.WorkingDir)
	readPaths(links, r.spec.Config.Text())
	r.entry.WatchLinks(links)
}

// readPaths waits for whatever the table names: builds_dir, a CA file, the host side of a volume.
func readPaths(links *bootstrap.Links, value any) {
	switch value := value.(type) {
	case string:
		path, _, _ := strings.Cut(value, ":")
		links.Reads(config.Path(path))
	case []any:
		for _, item := range value {
			readPaths(links, item)
		}
	case table:
		for _, item := range value {
			readPaths(links, item)
		}
	}
}
