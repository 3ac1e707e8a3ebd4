package runners

import (
	"fmt"
	"os"
	"path/filepath"

	"bootagent/internal/host/account"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/secrets"
)

// prepareHost writes the system id, and makes the working directory.
func (e *enrolment) prepareHost() error {
	path := filepath.Join(filepath.Dir(e.record.ConfigPath), ".runner_system_id")
	if err := e.task.MarkFile(path, true); err != nil {
		return err
	}
	if _, err := e.task.WriteFile(path, secrets.Plain(systemID(e.record.Instance)), atomicfile.Attributes{Mode: 0o600}); err != nil {
		return err
	}
	return e.prepareWorkingDir()
}

func (e *enrolment) prepareWorkingDir() error {
	dir := string(e.spec.WorkingDir)
	info, err := os.Stat(dir)
	if err != nil {
		if err := e.task.Change("make "+dir, func() error { return atomicfile.MkdirAll(dir) }); err != nil {
			return err
		}
	} else if isShared := info.Mode()&0o002 != 0; isShared {
		return nil
	}
	owner, err := e.spec.User.Resolve()
	if err != nil && !e.task.DryRun { // In a plan, the user may be yet to come.
		return err
	}
	if owner == nil || owner.UID == 0 || !account.IsVacant(dir) {
		return nil
	}
	return e.task.Change(fmt.Sprintf("give %s to %s", dir, e.spec.User), func() error { return os.Chown(dir, owner.UID, owner.GID) })
}
