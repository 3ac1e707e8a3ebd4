package config

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"bootagent/internal/secrets"
)

func (d *decoder) decodeScalar(n *Node, into reflect.Value, p place) {
	var err error
	switch {
	case n.Kind == Null:
		err = errors.New(`has no value; write "" for empty text`)
	case n.Kind != Scalar:
		err = fmt.Errorf("must be a single value, but is %s", n.Kind)
	case into.Type() == reflect.TypeFor[secrets.Value]() && n.secret:
		into.Set(reflect.ValueOf(secrets.New(n.Text)))
	case into.Type() == reflect.TypeFor[secrets.Value]():
		into.Set(reflect.ValueOf(secrets.Plain(n.Text)))
	case n.pending && into.Kind() == reflect.String:
		into.SetString(n.Text)
	case n.pending:
	case len(p.field.Enum) > 0 && !slices.Contains(p.field.Enum, n.Text):
		err = errors.New(Unknown("value", n.Text, p.field.Enum))
	case strings.Contains(n.Text, Unrendered) && into.Type() != reflect.TypeFor[Literal]():
		err = errors.New("must not hold a NUL character")
	default:
		if err = convert(n, into); err == nil {
			err = validateScalar(into)
		}
	}
	if err != nil {
		d.failf(n.At, p, "%v", err)
	}
}

func convert(n *Node, into reflect.Value) error {
	switch target := into.Addr().Interface().(type) {
	case *Mode:
		mode, err := parseMode(n.Text, n.Bare)
		*target = mode
		return err
	case *Path:
		*target = Path(path.Clean(n.Text))
		return nil
	case *time.Duration:
		duration, err := time.ParseDuration(n.Text)
		if err != nil || duration < 0 {
			return errors.New("must be a duration with a unit, such as 30s, 5m or 1h")
		}
		*target = duration
		return nil
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(n.Text))
	}
	return convertBasic(n.Text, into)
}

func convertBasic(text string, into reflect.Value) error {
	switch {
	case into.Kind() == reflect.String:
		into.SetString(text)
	case into.Kind() == reflect.Bool:
		truth, ok := parseBool(strings.TrimSpace(text))
		if !ok {
			return errors.New("must be true or false")
		}
		into.SetBool(truth)
	case into.CanInt():
		number, err := strconv.ParseInt(strings.TrimSpace(text), 10, into.Type().Bits())
		if err != nil {
			return errors.New("must be a whole number")
		}
		into.SetInt(number)
	case into.CanUint():
		number, err := strconv.ParseUint(strings.TrimSpace(text), 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("must be a whole number from 0 to %d", uint64(math.MaxUint64)>>(64-into.Type().Bits()))
		}
		into.SetUint(number)
	case into.CanFloat():
		number, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
			return errors.New("must be a number")
		}
		into.SetFloat(number)
	default:
		panic("config: a spec has a field of type " + into.Type().String())
	}
	return nil
}

func parseBool(text string) (truth, ok bool) {
	truth = strings.EqualFold(text, "true")
	return truth, truth || strings.EqualFold(text, "false")
}

// validateScalar calls the type's own Validate. Its error continues the key's name: "must be …".
func validateScalar(value reflect.Value) error {
	if validator, ok := value.Interface().(interface{ Validate() error }); ok {
		return validator.Validate()
	}
	return nil
}
