package aws

import (
	"fmt"
	"time"
)

// The registry login that ECR hands out.
const (
	ECRUser     = "AWS"
	ECRPassword = "standin-ecr-password"
)

func getAuthorizationToken(region string, _ input) (document, *apiError) {
	_, domain := partitionOf(region)
	return document{"authorizationData": []document{{
		"authorizationToken": []byte(ECRUser + ":" + ECRPassword),
		"expiresAt":          time.Now().Add(12 * time.Hour).Unix(),
		"proxyEndpoint":      fmt.Sprintf("https://%s.dkr.ecr.%s.%s", AccountID, region, domain),
	}}}, nil
}
