package lifecycle

// The records of this package in the run directory, besides the notices.
const (
	recordKind = "lifecycle"

	progressRecord = "drain"
	// hookRecord is the target state whose hook has been answered.
	hookRecord = "hook"
	// servedRecord says that the VM has been in service in this boot.
	servedRecord = "served"
	// bootedRecord says that every step has been done in this boot.
	bootedRecord = "booted"
)

// save only warns: a drain must not fail for want of its record.
func (m *Manager) save(name string, record any) {
	if err := m.store.save(recordKind, name, record); err != nil {
		m.Log.Warn("a restart of the agent may repeat some work: " + err.Error())
	}
}

func (m *Manager) forget(name string) {
	if err := m.store.delete(recordKind, name); err != nil {
		m.Log.Warn(err.Error())
	}
}

func (m *Manager) has(name string) bool { return m.store.load(recordKind, name, new(bool)) }

func (m *Manager) mark(name string) {
	if !m.has(name) {
		m.save(name, true)
	}
}
