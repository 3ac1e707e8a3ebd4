package aws

import "strings"

// regional names a parameter or a secret.
type regional struct{ region, name string }

// ParameterARN returns the ARN of a parameter in a region.
func ParameterARN(region, name string) string {
	return arn("ssm", region, "parameter/"+strings.TrimPrefix(name, "/"))
}

// SecretARN returns the ARN of a secret in a region.
func SecretARN(region, name string) string {
	return arn("secretsmanager", region, "secret:"+name+secretSuffix)
}

// Secrets Manager ends each ARN with six random characters.
const secretSuffix = "-Ab12Cd"

func arn(service, region, resource string) string {
	partition, _ := partitionOf(region)
	return strings.Join([]string{"arn", partition, service, region, AccountID, resource}, ":")
}

// locate reads an ARN, or a plain name in the given region.
func locate(region, name string) regional {
	parts := strings.SplitN(name, ":", 6)
	if len(parts) < 6 || parts[0] != "arn" {
		return regional{region, name}
	}
	if secret, found := strings.CutPrefix(parts[5], "secret:"); found {
		return regional{parts[3], strings.TrimSuffix(secret, secretSuffix)}
	}
	return regional{parts[3], strings.TrimPrefix(parts[5], "parameter")}
}

func partitionOf(region string) (partition, domain string) {
	switch {
	case strings.HasPrefix(region, "cn-"):
		return "aws-cn", "amazonaws.com.cn"
	case strings.HasPrefix(region, "us-gov-"):
		return "aws-us-gov", "amazonaws.com"
	}
	return "aws", "amazonaws.com"
}
