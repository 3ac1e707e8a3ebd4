// Package standin_test checks that the vendors' own SDKs understand the stand-ins.
package standin_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/compute/metadata"
	secretmanager "cloud.google.com/go/secretmanager/apiv1"
	"cloud.google.com/go/secretmanager/apiv1/secretmanagerpb"
	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"google.golang.org/api/option"

	"bootagent/test/standin/aws"
	"bootagent/test/standin/gcp"
)

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// account returns an SDK config whose region and credentials come from the IMDS stand-in.
func account(t *testing.T) (*aws.API, sdk.Config) {
	api := aws.NewAPI()
	client := imds.New(imds.Options{Endpoint: serve(t, aws.NewIMDS())})
	identity, err := client.GetInstanceIdentityDocument(t.Context(), nil)
	require.NoError(t, err)
	return api, sdk.Config{
		Region: identity.Region, BaseEndpoint: new(serve(t, api)), RetryMaxAttempts: 1,
		Credentials: ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = client }),
	}
}

func TestSSM(t *testing.T) {
	api, config := account(t)
	api.SetParameter("/a", "one")
	api.SetParameter("/a", "two")
	get := func(names ...string) (*ssm.GetParametersOutput, error) {
		return ssm.NewFromConfig(config).GetParameters(t.Context(), &ssm.GetParametersInput{Names: names, WithDecryption: new(true)})
	}
	out, err := get("/a:1", aws.ParameterARN(aws.Region, "/a"), "/absent")
	require.NoError(t, err)
	assert.Equal(t, []string{"/absent"}, out.InvalidParameters)
	assert.Equal(t, []string{"one", "two"}, []string{*out.Parameters[0].Value, *out.Parameters[1].Value})
	assert.Equal(t, "/a", *out.Parameters[1].Name)

	_, err = get(strings.Split("abcdefghijk", "")...)
	assert.ErrorContains(t, err, "ValidationException")
	api.Deny("/a")
	_, err = get("/a", "/absent")
	assert.ErrorContains(t, err, "AccessDeniedException")
	api.LimitSSM(1)
	for api.Throttled() == 0 {
		_, err = get("/absent")
	}
	assert.ErrorContains(t, err, "ThrottlingException")
	config.Credentials = sdk.AnonymousCredentials{}
	_, err = get("/a")
	assert.ErrorContains(t, err, "MissingAuthenticationToken")
}

func TestSecretsManagerAndECR(t *testing.T) {
	api, config := account(t)
	api.SetSecret("db", "old")
	api.SetSecret("db", "new")
	for stage, want := range map[string]string{"AWSCURRENT": "new", "AWSPREVIOUS": "old"} {
		out, err := secretsmanager.NewFromConfig(config).GetSecretValue(t.Context(),
			&secretsmanager.GetSecretValueInput{SecretId: new(aws.SecretARN(aws.Region, "db")), VersionStage: &stage})
		require.NoError(t, err)
		assert.Equal(t, want, *out.SecretString)
	}
	login, err := ecr.NewFromConfig(config).GetAuthorizationToken(t.Context(), nil)
	require.NoError(t, err)
	assert.True(t, login.AuthorizationData[0].ExpiresAt.After(time.Now()))
}

func TestS3ChecksumsAreThoseThatTheSDKComputes(t *testing.T) {
	api, config := account(t)
	read := func(object aws.Object) error {
		api.StoreObject("bucket", "a/key", object)
		out, err := s3.NewFromConfig(config).GetObject(t.Context(), &s3.GetObjectInput{Bucket: new("bucket"), Key: new("a/key"), ChecksumMode: "ENABLED"})
		require.NoError(t, err)
		defer out.Body.Close()
		_, err = io.ReadAll(out.Body)
		return err
	}
	for _, algorithm := range []string{"SHA256", "SHA1", "CRC32", "CRC32C", "CRC64NVME"} {
		assert.NoError(t, read(aws.Object{Body: []byte("body"), Algorithm: algorithm}), algorithm)
		assert.ErrorContains(t, read(aws.Object{Body: []byte("body"), Algorithm: algorithm, Checksum: "AAAA"}), "checksum", algorithm)
	}
}

func TestEC2(t *testing.T) {
	api, config := account(t)
	client, created := ec2.NewFromConfig(config), time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	api.AddVolume(aws.Volume{ID: "vol-1", Created: created, Attachments: []aws.Attachment{{InstanceID: aws.InstanceID, Device: "/dev/sdf"}}})
	api.SetTag("vol-1", "new", "yes")
	out, err := client.DescribeVolumes(t.Context(), &ec2.DescribeVolumesInput{VolumeIds: []string{"vol-1"}})
	require.NoError(t, err)
	volume := out.Volumes[0]
	assert.Equal(t, []any{created, "/dev/sdf", "yes"}, []any{*volume.CreateTime, *volume.Attachments[0].Device, *volume.Tags[0].Value})

	_, err = client.DeleteTags(t.Context(), &ec2.DeleteTagsInput{Resources: []string{"vol-1"}, Tags: []ec2types.Tag{{Key: new("new")}}})
	require.NoError(t, err)
	assert.Empty(t, api.Tags("vol-1"))
	_, err = client.DescribeVolumes(t.Context(), &ec2.DescribeVolumesInput{VolumeIds: []string{"vol-2"}})
	assert.ErrorContains(t, err, "InvalidVolume.NotFound")
}

func TestGCP(t *testing.T) {
	t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(serve(t, gcp.NewMetadata()), "http://"))
	zone, err := metadata.ZoneWithContext(t.Context())
	require.NoError(t, err)
	assert.Equal(t, gcp.Zone, zone)

	store := gcp.NewSecretManager()
	store.Create("db")
	authorized := oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: gcp.AccessToken}))
	client, err := secretmanager.NewRESTClient(t.Context(), option.WithEndpoint(serve(t, store)), option.WithHTTPClient(authorized))
	require.NoError(t, err)
	const name = "projects/" + gcp.Project + "/secrets/db"
	latest := &secretmanagerpb.AccessSecretVersionRequest{Name: name + "/versions/latest"}
	_, err = client.AccessSecretVersion(t.Context(), latest)
	assert.ErrorContains(t, err, "has no versions")

	// This is the standard check value of CRC32C.
	payload := &secretmanagerpb.SecretPayload{Data: []byte("123456789"), DataCrc32C: new(int64(0xe3069283))}
	_, err = client.AddSecretVersion(t.Context(), &secretmanagerpb.AddSecretVersionRequest{Parent: name, Payload: payload})
	require.NoError(t, err)
	out, err := client.AccessSecretVersion(t.Context(), latest)
	require.NoError(t, err)
	assert.Equal(t, []any{payload.Data, payload.DataCrc32C}, []any{out.Payload.Data, out.Payload.DataCrc32C})
}
