package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"bootagent/internal/cloud/absent"
	"bootagent/internal/retry"
)

// Parameter names an SSM parameter. Only the Name is required: a name or an ARN, which for
// reading may end in :VERSION or :LABEL. KMSKey is for writing.
type Parameter struct{ Name, Region, KMSKey string }

// ReadParameter returns a parameter's decrypted value. Reads that arrive together share a call.
func (c *Client) ReadParameter(ctx context.Context, parameter Parameter) ([]byte, error) {
	cfg, err := c.ConfigIn(ctx, parameter.Region)
	if err != nil {
		return nil, fmt.Errorf("read parameter %s: %w", parameter.Name, err)
	}
	got := c.queueFor(cfg).read(ctx, parameter.Name)
	switch code := errorCode(got.err); {
	case got.absent || code == "ParameterNotFound" || code == "ParameterVersionNotFound":
		return nil, absent.Errorf("%s does not exist", describeParameter(cfg, parameter.Name))
	case got.err != nil:
		return nil, c.explain(got.err, "ssm:GetParameters", describeParameter(cfg, parameter.Name))
	}
	return []byte(got.value), nil
}

// WriteParameter stores a SecureString, over any value that is there.
func (c *Client) WriteParameter(ctx context.Context, parameter Parameter, value []byte) error {
	cfg, err := c.ConfigIn(ctx, parameter.Region)
	if err != nil {
		return fmt.Errorf("write parameter %s: %w", parameter.Name, err)
	}
	in := &ssm.PutParameterInput{
		Name: &parameter.Name, Value: new(string(value)), KeyId: optional(parameter.KMSKey),
		Type: types.ParameterTypeSecureString, Overwrite: new(true),
	}
	if len(value) > 4096 { // The standard tier's limit.
		in.Tier = types.ParameterTierIntelligentTiering
	}
	_, err = ssm.NewFromConfig(cfg).PutParameter(ctx, in)
	return c.explain(err, "ssm:PutParameter", describeParameter(cfg, parameter.Name))
}

// DeleteParameter deletes a parameter, if it is there.
func (c *Client) DeleteParameter(ctx context.Context, parameter Parameter) error {
	cfg, err := c.ConfigIn(ctx, parameter.Region)
	if err != nil {
		return fmt.Errorf("delete parameter %s: %w", parameter.Name, err)
	}
	_, err = ssm.NewFromConfig(cfg).DeleteParameter(ctx, &ssm.DeleteParameterInput{Name: &parameter.Name})
	if errorCode(err) == "ParameterNotFound" {
		return nil
	}
	return c.explain(err, "ssm:DeleteParameter", describeParameter(cfg, parameter.Name))
}

func describeParameter(cfg sdk.Config, name string) string {
	return fmt.Sprintf("parameter %s in %s", name, cfg.Region)
}

// reading is what became of one name. Its error is the SDK's own.
type reading struct {
	value  string
	absent bool
	err    error
}

// getParameters reads up to ten names. One bad name fails SSM's whole call, so they are then
// read one by one.
func getParameters(ctx context.Context, cfg sdk.Config, names []string) map[string]reading {
	out, err := ssm.NewFromConfig(cfg).GetParameters(ctx, &ssm.GetParametersInput{Names: names, WithDecryption: new(true)})
	oneMayBeAtFault := IsDenied(err) || slices.Contains([]string{"ValidationException", "InvalidKeyId"}, errorCode(err))
	readings := map[string]reading{}
	for _, name := range names {
		var got reading
		if err == nil {
			var listed bool
			if got, listed = pick(out, name); !listed {
				got = getParameter(ctx, cfg, name)
			}
		} else if got.err = err; oneMayBeAtFault {
			// A policy may allow either of the two actions without the other.
			if got = getParameter(ctx, cfg, name); IsDenied(got.err) && len(names) > 1 {
				got = getParameters(ctx, cfg, []string{name})[name]
			}
		}
		readings[name] = got
	}
	return readings
}

// pick finds a name in a batch's answer, and declines where it would have to guess between versions.
func pick(out *ssm.GetParametersOutput, name string) (got reading, listed bool) {
	matches := 0
	for _, parameter := range out.Parameters {
		selector := sdk.ToString(parameter.Selector)
		if selector != "" {
			selector = ":" + strings.TrimPrefix(selector, ":")
		}
		if name == sdk.ToString(parameter.Name)+selector || name == sdk.ToString(parameter.ARN)+selector {
			got.value = sdk.ToString(parameter.Value)
			matches++
		}
	}
	if matches > 0 {
		return got, matches == 1
	}
	return reading{absent: true}, slices.Contains(out.InvalidParameters, name)
}

func getParameter(ctx context.Context, cfg sdk.Config, name string) reading {
	out, err := ssm.NewFromConfig(cfg).GetParameter(ctx, &ssm.GetParameterInput{Name: &name, WithDecryption: new(true)})
	switch {
	case err != nil:
		return reading{err: err}
	case out.Parameter == nil:
		return reading{err: retry.Transient(fmt.Errorf("the answer for %s holds no value", name))}
	}
	return reading{value: sdk.ToString(out.Parameter.Value)}
}
