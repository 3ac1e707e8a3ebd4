package runners

import (
	"context"
	"errors"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/service"
	"bootagent/internal/web"
)

// unwanted lists the recorded runners of a kind that no entry in keep stands for.
func (s *section) unwanted(task *bootstrap.Task, kind string, keep []string) ([]string, error) {
	names, err := task.State.Names(kind)
	return slices.DeleteFunc(names, func(name string) bool {
		now, isKnown := s.kinds.Load(name)
		return slices.Contains(keep, name) && (!isKnown || now == kind)
	}), err
}

// prune drains and removes the runners that the config no longer names.
func (s *section) prune(ctx context.Context, task *bootstrap.Task, keep []string) error {
	pruneKind := func(kind string, remove func(context.Context, *bootstrap.Task, string) error) error {
		names, err := s.unwanted(task, kind, keep)
		for _, name := range names {
			err = errors.Join(err, task.Change("remove the runner "+name, func() error {
				// The inputs on record under a name that is kept are those of its runner of the other kind.
				if err := remove(ctx, task, name); err != nil || slices.Contains(keep, name) {
					return err
				}
				return service.Forget(task, sectionName+"."+name)
			}))
		}
		return err
	}
	return errors.Join(pruneKind(gitlabKind, s.gitlab.remove), pruneKind(githubKind, s.removeGitHub))
}

func (s *section) leftovers(task *bootstrap.Task, keep []string) (map[string]bootstrap.Step, error) {
	steps := map[string]bootstrap.Step{}
	names, githubErr := s.unwanted(task, githubKind, keep)
	for _, name := range names {
		steps[name] = &githubRunner{Machine: s.Machine, name: name}
	}
	names, err := s.unwanted(task, gitlabKind, keep)
	for _, name := range names {
		record, _, loadErr := loadGitLabRecord(task, name)
		if err = errors.Join(err, loadErr); loadErr == nil {
			steps[name] = s.gitlab.runner(name, Spec{GitLab: &GitLab{URL: web.URL(record.URL), ConfigPath: config.Path(record.ConfigPath)}})
		}
	}
	return steps, errors.Join(githubErr, err)
}
