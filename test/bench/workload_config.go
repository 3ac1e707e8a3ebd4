package main

import (
	_ "embed"
	"fmt"
	"os"
	"strings"

	"bootagent/test/standin/aws"
	"bootagent/test/testhost"
)

var (
	//go:embed contenders/runcmd.sh
	runcmdScript string
	//go:embed contenders/boot.yaml
	bootConfig string
)

// settings are what both contenders are told.
func (h workloadHost) settings() map[string]string {
	return map[string]string{
		"ORIGIN": h.originURL, "REGISTRY": testhost.RegistryAddr, "GITLAB": h.gitlab.URL,
		"RUNNER_SHA256": h.runner.sha256, "TOOLS_SHA256": h.tools.sha256,
	}
}

func (h workloadHost) shellEnv() string {
	// The AWS CLI needs the metadata endpoint to end in a slash.
	env := "export AWS_REGION=" + aws.Region + " AWS_EC2_METADATA_SERVICE_ENDPOINT=$AWS_EC2_METADATA_SERVICE_ENDPOINT/\n"
	for name, value := range h.settings() {
		env += fmt.Sprintf("%s=%s\n", name, value)
	}
	return env
}

func (h workloadHost) agentConfig() string {
	return os.Expand(bootConfig, func(name string) string { return h.settings()[name] }) + secretsConfig("/etc/app")
}

// configWithoutWorkloads has a download, the secrets and the health port.
func (h workloadHost) configWithoutWorkloads() string {
	downloads := strings.ReplaceAll(downloadsConfig(h.originURL, h.tools), "$SITE", "/opt")
	return "version: 1\nhealth: { listen: ':9180' }\n" + downloads + secretsConfig("/etc/app")
}
