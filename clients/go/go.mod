module safetimer

go 1.21
