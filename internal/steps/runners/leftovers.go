package runners

import (
	"errors"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/web"
)

// leftovers returns the registered runners, of both kinds, whose names are not in keep.
func (h *gitlabHost) leftovers(task *bootstrap.Task, keep []string) (map[string]bootstrap.Step, error) {
	isKept := func(name string) bool { return slices.Contains(keep, name) }
	steps := map[string]bootstrap.Step{}
	names, githubErr := task.State.Names(githubKind)
	for _, name := range slices.DeleteFunc(names, isKept) {
		steps[name] = &githubRunner{Machine: h.Machine, name: name}
	}
	names, err := task.State.Names(registrationKind)
	for _, name := range slices.DeleteFunc(names, isKept) {
		record, _, loadErr := loadRegistration(task, name)
		if err = errors.Join(err, loadErr); loadErr == nil {
			steps[name] = h.runner(name, Spec{GitLab: &GitLab{URL: web.URL(record.URL), ConfigPath: config.Path(record.ConfigPath)}})
		}
	}
	return steps, errors.Join(githubErr, err)
}
