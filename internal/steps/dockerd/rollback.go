package dockerd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/lazyregexp"
	"bootagent/internal/retry"
)

// errRefused marks a daemon that was asked to take up its settings, and did not.
var errRefused = errors.New("the Docker daemon failed")

// chatter is a line of the daemon's journal that would bury its complaint.
var chatter = lazyregexp.New(`time="[^"]*" level=(?:debug|info|warning) .*?(?: \| |$)`)

func refusedTo(verb, explanation string) error {
	return fmt.Errorf("%w to %s: %s", errRefused, verb, strings.TrimRight(chatter().ReplaceAllString(explanation, ""), " |"))
}

// refusal keeps the service's later passes from bouncing every container for the same bad settings.
type refusal struct {
	settings string
	err      error
}

// rollBack puts the previous daemon.json back, and the daemon on it. It always returns an error.
func (s *step) rollBack(ctx context.Context, task *bootstrap.Task, u *update, cause error) error {
	if err := writeSettings(task, u.settings.previous); err != nil {
		return retry.Permanent(fmt.Errorf("%w; and the previous %s could not be put back: %w", cause, settingsPath, err))
	}
	var err error
	if u.Pending != nil && u.Pending.Needs == reload {
		err = s.reload(ctx) // It may have taken up a part.
	} else {
		// systemd may be trying the refused settings again, so a start would only join that attempt.
		err = s.start(ctx, task, s.Systemd.Restart)
	}
	if err != nil {
		// Then the new settings may not be to blame, and get another try.
		return retry.Transient(fmt.Errorf("%w; it also fails with the previous %s, which is back", cause, settingsPath))
	}
	u.Pending = nil
	if err := u.save(task); err != nil {
		return err
	}
	err = retry.Permanent(fmt.Errorf("%w; Docker runs on the previous %s again; correct docker.daemon", cause, settingsPath))
	s.refused.Store(&refusal{settings: string(u.settings.content), err: err})
	return err
}
