from abreast.errors import AbreastError
