package main

import (
	"fmt"
	"strings"

	"bootagent/test/standin/aws"
)

const secretCount = 10

// putSecrets stores the parameters /bench/secret_0 and so on, and returns the files that should hold them.
func putSecrets(api *aws.API) (files []object) {
	for i := range secretCount {
		name := fmt.Sprint("secret_", i)
		value, _ := digestOf(strings.NewReader(name))
		api.SetParameter("/bench/"+name, value)
		digest, _ := digestOf(strings.NewReader(value))
		files = append(files, object{name, digest})
	}
	return files
}

// secretsConfig writes each of those parameters to a file in dir.
func secretsConfig(dir string) string {
	secrets, files := "secrets:\n", "files:\n"
	for i := range secretCount {
		secrets += fmt.Sprintf("  secret_%[1]d: ssm:/bench/secret_%[1]d\n", i)
		files += fmt.Sprintf("  secret_%[1]d: { path: %[2]s/secret_%[1]d, template: '{{ .secrets.secret_%[1]d }}' }\n", i, dir)
	}
	return secrets + files
}
