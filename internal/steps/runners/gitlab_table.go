package runners

import (
	"cmp"
	"slices"
)

func (e *enrolment) rotates() bool { return *cmp.Or(e.spec.Rotate, &e.record.Owned) }

// table is the runner's part of config.toml.
func (e *enrolment) table(token credential) table {
	runner, _ := e.spec.Config.Typed(isText).(table)
	runner["name"], runner["url"], runner["token"] = e.runnerName(), e.record.URL, token.Token
	e.routeJobs(e.entry, runner)
	kept := e.record.Kept
	if kept.ID != 0 {
		runner["id"] = kept.ID
	}
	// An expiry is what has gitlab-runner rotate the token, and without the other date it would do so at once.
	if e.rotates() && !kept.ExpiresAt.IsZero() {
		runner["token_obtained_at"], runner["token_expires_at"] = kept.ObtainedAt.UTC(), kept.ExpiresAt.UTC()
	}
	return runner
}

// isText names the keys of config.toml that are strings although their values often look like numbers.
func isText(keys []string) bool {
	if len(keys) > 1 && slices.Contains([]string{
		"sysctls", "ulimit", "container_labels", "tmpfs", "services_tmpfs", "volume_driver_ops", "log_options",
		"labels", "node_selector", "node_tolerations", "pod_labels", "pod_annotations",
	}, keys[len(keys)-2]) {
		return true
	}
	return len(keys) > 0 && slices.Contains([]string{
		"name", "alias", "hostname", "image", "helper_image", "user", "username", "password", "group_add", "port",
		"cpus", "cpuset_cpus", "cpuset_mems", "gpus", "memory", "memory_swap", "memory_reservation",
		"service_cpus", "service_cpuset_cpus", "service_gpus", "service_memory", "service_memory_swap", "service_memory_reservation",
		"command", "entrypoint", "environment", "config_args", "prepare_args", "run_args", "cleanup_args",
		"pre_get_sources_script", "post_get_sources_script", "pre_build_script", "post_build_script",
		"AccessKey", "SecretKey", "AccountName", "BucketName", "ContainerName", "Path", "MachineName", "MachineOptions",
		"project", "profile", "namespace",
	}, keys[len(keys)-1])
}
